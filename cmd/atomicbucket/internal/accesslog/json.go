package accesslog

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/buger/jsonparser"
)

// The fields that Caddy writes, then the names usual in an nginx log_format.
// The first one present is used, so the more exact come first.
var (
	usualClientFields = []string{
		"request.client_ip", "request.remote_ip", "request.remote_addr",
		"remote_addr", "client_ip", "remote_ip",
	}
	usualTimeFields = []string{
		"ts", "msec", "time_iso8601", "time_local", "time", "timestamp", "@timestamp",
	}
)

// A jsonField finds one value in the lines of one file.
type jsonField struct {
	paths [][]string
	// chosen is the path that last served. Trying it first saves a scan of the
	// whole line for each path that this file does not use.
	chosen []string
}

// newJSONField looks for the field called name or, if that is empty, for the
// usual ones. A dot stands for nesting or for itself.
func newJSONField(name string, usual []string) jsonField {
	if name != "" {
		return jsonField{paths: [][]string{strings.Split(name, "."), {name}}}
	}
	var f jsonField
	for _, name := range usual {
		f.paths = append(f.paths, strings.Split(name, "."))
	}
	return f
}

func (f *jsonField) find(line []byte) []byte {
	if f.chosen != nil {
		if value := jsonValue(line, f.chosen); len(value) > 0 {
			return value
		}
	}
	for _, path := range f.paths {
		value := jsonValue(line, path)
		if len(value) == 0 {
			continue
		}
		if f.chosen != nil && !json.Valid(line) {
			return nil // the right field was cut off, and this one would be wrong
		}
		f.chosen = path
		return value
	}
	return nil
}

// jsonValue returns the string or number at path. Of an array, which is how
// Caddy logs a header, it returns the last.
func jsonValue(line []byte, path []string) []byte {
	value, kind, end, err := jsonparser.Get(line, path...)
	if err == nil && kind == jsonparser.Array {
		_, err = jsonparser.ArrayEach(value, func(item []byte, itemKind jsonparser.ValueType, _ int, _ error) {
			value, kind = item, itemKind
		})
	}
	switch {
	case err != nil:
		return nil
	case kind == jsonparser.Number && end < len(line): // at the very end, digits may be missing
		return value
	case kind == jsonparser.String:
		if value, err = jsonparser.Unescape(value, nil); err == nil {
			return bytes.TrimSpace(value)
		}
	}
	return nil
}

// isCaddyAside reports whether line is from a Caddy logger other than the access
// log. Errors and proxy traces repeat the fields of a request that it has too.
func isCaddyAside(line []byte) bool {
	const header = 128 // the logger is named third, after the level and the time
	const marker = `logger":"http.`
	i := bytes.Index(line[:min(len(line), header)], []byte(marker))
	return i >= 0 && !bytes.HasPrefix(line[i+len(marker):], []byte("log.access"))
}
