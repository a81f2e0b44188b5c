package accesslog

import (
	"bytes"

	"github.com/atomicbucket/atomicbucket"
)

// commonFields finds the client and the time in a line of the common or
// combined log format:
//
//	client ident user [time] "request" status size ...
//
// Nothing after the time is needed, so nothing there can spoil a line.
func commonFields(line []byte) (client, stamp []byte) {
	// The client chooses the user name, which may imitate a time. But servers
	// escape quotes in it, so only the real time is followed by one.
	head, _, found := bytes.Cut(line, []byte(`] "`))
	if !found {
		if head, _, found = bytes.Cut(line, []byte{']'}); !found {
			return nil, nil
		}
	}
	open := bytes.LastIndexByte(head, '[')
	if open < 0 {
		return nil, nil
	}
	return commonClient(head[:open]), head[open+1:]
}

// commonClient picks the client from the words before the time.
func commonClient(head []byte) []byte {
	if client, ok := bytes.CutSuffix(head, []byte(" - - ")); ok && bytes.IndexByte(client, ' ') < 0 {
		return client
	}
	words := bytes.Fields(head)
	if len(words) < 3 {
		return nil
	}
	if len(words) == 3 || string(words[1]) == "-" { // a user name may hold spaces
		return words[0]
	}
	// Something precedes the usual three words: a virtual host, a syslog or
	// container prefix, or the earlier entries of X-Forwarded-For.
	client := words[len(words)-3]
	if _, ok := parseAddr(atomicbucket.BytesKey(client)); !ok {
		return nil
	}
	return client
}
