// Package docs tests the repository's Markdown: its Go compiles, and its links lead somewhere.
package docs
