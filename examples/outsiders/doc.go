// Package outsiders checks httplimit's middleware against software that knows
// nothing of it: curl, go-retryablehttp, httpsfv and nginx, all on loopback.
package outsiders
