package atomicbucket

// A frame gives words their meaning: a rule, and the moment their times count
// from. A word never changes frame except by being carried into a new shard.
type frame struct {
	rule  *rule
	base  int64 // a multiple of per on the wall clock, so that rebasing is exact
	built int64 // no word is judged at an earlier time

	handover handover // to rule
}

// A handover is a change from one rule to another, which it names by serial.
type handover struct {
	from, to uint64
	at       int64
}

func (r *rule) frameAt(now int64) frame {
	f := frame{rule: r, built: now}
	if r.meter != nil {
		per := int64(r.metered.per)
		f.base = now - modulo(now+r.phase, per) - leadPeriods*per
	}
	return f
}

// advance returns the frame that follows f at now, under r.
func (f *frame) advance(r *rule, now int64) frame {
	if r == f.rule && !f.expired(now) {
		next := *f
		next.built = now
		return next
	}
	next := r.frameAt(now)
	if next.handover = f.handover; r != f.rule {
		next.handover = handover{f.rule.serial, r.serial, now}
	}
	return next
}

func (f *frame) expired(now int64) bool { return f.rule.meter != nil && now-f.base >= f.rule.span }

func (f *frame) sameWords(other *frame) bool { return f.rule == other.rule && f.base == other.base }

// idleBelow returns the least word that is not idle at now.
func (f *frame) idleBelow(now int64) uint64 {
	if f.rule.meter == nil {
		return 1
	}
	return max(1, f.rule.meter.idleBelow(max(0, now-f.base)))
}

func (f *frame) idleAt(word uint64) int64 { return f.base + f.rule.meter.idleAt(word) }

func (f *frame) unpack(word uint64, now int64) balance {
	if word == 0 {
		return balance{}
	}
	return f.rule.meter.unpack(word, now-f.base)
}

func (f *frame) pack(b balance, now int64) uint64 { return f.rule.meter.pack(b, now-f.base) }

// carry restates a word in another frame, at the moment that frame was built.
func (f *frame) carry(word uint64, to *frame) uint64 {
	if word == 0 || f.sameWords(to) {
		return word
	}
	if to.rule.meter == nil {
		return 0 // a key that had its own limit, in a limiter that has never counted
	}
	b := f.unpack(word, to.built)
	if f.rule.metered != to.rule.metered {
		b = f.rule.meter.convert(b, to.built-f.base, to.rule)
	}
	return to.pack(b, to.built)
}
