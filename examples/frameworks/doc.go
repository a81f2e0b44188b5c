// Package frameworks shows httplimit's middleware under chi, gin and echo. Each
// test file has one framework's set-up, ready to copy.
package frameworks
