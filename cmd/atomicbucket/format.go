package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// printable quotes text if a terminal could take any of it for a command.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }) {
		return strconv.Quote(text)
	}
	return text
}

// counted returns "1 line" or "1,200 lines".
func counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

// share returns "1,200 (12.0%)". It rounds nothing but none to 0%, and nothing
// but all to 100%.
func share[N int | int64](part, whole N) string {
	percent := fmt.Sprintf("%.1f", 100*float64(part)/float64(whole))
	switch {
	case percent == "0.0" && part > 0:
		percent = "<0.1"
	case percent == "100.0" && part < whole:
		percent = ">99.9"
	}
	return fmt.Sprintf("%s (%s%%)", humanize.Comma(int64(part)), percent)
}

// span returns "5m" where Duration.String has "5m0s".
func span(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
