package atomicbucket

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

var errNoSnapshots = errors.New("the limiter was made without WithSnapshots")

// Save writes a snapshot of what every key has spent, and of the keys' own
// limits. It holds fingerprints and never keys. A Limiter must have been made
// [WithSnapshots].
//
// Checks go on meanwhile, and each key is saved as it stood at some moment
// during the call. What is spent after that is not in the snapshot, so stop
// serving before the last Save.
func (c *core) Save(w io.Writer) error {
	data, err := c.encode()
	if err == nil {
		_, err = w.Write(data)
	}
	return failedTo("save", err)
}

// SaveFile is Save to a file that only its owner can read. It replaces the file
// in one step, so a failure or a crash leaves the last snapshot whole. A
// symbolic link is followed, and kept.
func (c *core) SaveFile(path string) error {
	data, err := c.encode()
	if err == nil {
		err = replaceFile(path, data)
	}
	return failedTo("save "+path, err)
}

// Restore reads one snapshot into a limiter that has not been used yet, and must
// return before any other call begins. Keys refill for the time since it was
// saved, by the wall clock, and what they still owe is carried into this
// limiter's limit as by SetLimit. Keys that had their own limit get it back.
//
// A snapshot that is cut, corrupt, from a newer release, for another algorithm
// or key type, or far too large for the key cap is an error, and changes nothing.
func (c *core) Restore(r io.Reader) error { return failedTo("restore", c.restore(r)) }

// RestoreFile is Restore from a file. If there is none yet, the error matches
// [io/fs.ErrNotExist].
func (c *core) RestoreFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return failedTo("restore", err)
	}
	return failedTo("restore "+path, errors.Join(c.restore(file), file.Close()))
}

func failedTo(action string, err error) error {
	if err != nil {
		return fmt.Errorf("atomicbucket: cannot %s: %w", action, err)
	}
	return nil
}

func replaceFile(path string, data []byte) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	path = followLinks(path)
	dir, name := filepath.Split(path)
	file, err := os.CreateTemp(dir+".", name+".*.tmp")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}

// followLinks returns where a symbolic link leads, even if nothing is there yet.
func followLinks(path string) string {
	target, err := os.Readlink(path)
	if err != nil {
		return path
	}
	if dir, _ := filepath.Split(path); !filepath.IsAbs(target) {
		target = dir + target // not cleaned, since dir may hold links too
	}
	return followLinks(target)
}

// encode returns a whole snapshot, so that a slow writer holds up no SetLimit.
func (c *core) encode() ([]byte, error) {
	if !c.snapshots {
		return nil, errNoSnapshots
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	s := saver{core: c, out: newEncoder(&c.scheme, c.Len())}
	logs := c.logs.Load()
	for shard := range c.shards() {
		s.saveShard(shard, logs)
	}
	if logs != nil {
		s.saveLogs(logs)
	}
	s.savePauses()
	return s.out.seal(c.maxSnapshotBytes())
}

// A saver gathers keys in small batches, and writes each as a section.
type saver struct {
	*core
	out   encoder
	batch []sighting
}

// A sighting is a key's state as it was read: a word, or a log's grants.
type sighting struct {
	id     uint64
	word   uint64
	grants []grant
}

func (s *saver) saveShard(shard *shard, logs *logTable) {
	for fp, word := range shard.written() {
		s.batch = append(s.batch, sighting{id: fp, word: word})
	}
	s.flush(sectionKeys, &shard.frame)

	for i := range shard.overflow {
		s.batch = append(s.batch, sighting{id: sharedID(i, len(shard.overflow)), word: stateIn(&shard.overflow[i])})
	}
	s.flush(sectionShared, &shard.frame)

	for i := range shard.pins {
		p := &shard.pins[i]
		seen := sighting{id: p.fp, word: stateIn(&p.word)}
		if logs != nil {
			if key := logs.byKey.get(p.fp); key != nil {
				seen.grants = logs.grantsOf(key)
			}
		}
		s.batch = append(s.batch, seen)
		s.flush(sectionOwnLimit, &p.frame)
	}
}

func (s *saver) saveLogs(logs *logTable) {
	keys, overflow := logs.all()
	f := &frame{rule: s.rule.Load()}
	for _, key := range keys {
		if s.pins.Load() == 0 || s.current(key.fp).pinOf(key.fp) == nil {
			s.batch = append(s.batch, sighting{id: key.fp, grants: logs.grantsOf(key)})
		}
		if len(s.batch) == splitKeys {
			s.flush(sectionKeys, f)
		}
	}
	s.flush(sectionKeys, f)

	for _, key := range overflow {
		id := sharedID(overflowIndex(key.fp), maxOverflow)
		s.batch = append(s.batch, sighting{id: id, grants: logs.grantsOf(key)})
	}
	s.flush(sectionShared, f)
}

// savePauses keeps when each pause ends. Its debt alone would not hold a key
// back under a larger burst.
func (s *saver) savePauses() {
	wall, now := s.clock.Wall()
	s.out.section(section{kind: sectionPauses, saved: wall})
	for fp, n := range s.ledger.notes.each {
		if left := min(n.pausedUntil-now, int64(maxFill)); left > 0 {
			s.out.record(record{id: fp, balance: balance{current: uint64(left)}}, now)
		}
	}
	s.out.endSection()
}

// flush writes the batch as it stands now. The clock is read after the states,
// so that none is from the future.
func (s *saver) flush(kind sectionKind, f *frame) {
	batch := s.batch
	s.batch = batch[:0]
	if kind != sectionOwnLimit && (len(batch) == 0 || f.rule.metered == Limit{}) {
		return
	}
	wall, now := s.clock.Wall()
	now = max(now, f.built)
	s.out.section(section{kind, f.rule.limit, f.rule.metered, wall})
	for _, seen := range batch {
		if b := f.unpack(seen.word, now); kind == sectionOwnLimit || b != (balance{}) || len(seen.grants) > 0 {
			s.out.record(record{seen.id, b, seen.grants}, now)
		}
	}
	s.out.endSection()
}
