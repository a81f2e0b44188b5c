package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/accesslog"
)

// unknownSize makes the progress bar a spinner.
const unknownSize = -1

// logs are the open inputs of a replay.
type logs struct {
	inputs   []accesslog.Input
	files    []*os.File
	size     int64
	progress *progressbar.ProgressBar // nil unless standard error is a terminal
}

func openLogs(names []string, std streams) (*logs, error) {
	if len(names) == 0 {
		if isTerminal(std.in) {
			return nil, usageError{errors.New("name a log file, or pipe one in")}
		}
		names = []string{"-"}
	}
	l := &logs{}
	if err := l.open(names, std.in); err != nil {
		l.close()
		return nil, err
	}
	if isTerminal(std.err) && l.size != 0 {
		l.showProgress(std.err)
	}
	return l, nil
}

func (l *logs) open(names []string, stdin io.Reader) error {
	var opened []os.FileInfo
	for i, name := range names {
		if name == "-" {
			if slices.Contains(names[:i], name) {
				return usageError{errors.New("standard input is named twice")}
			}
			l.inputs = append(l.inputs, accesslog.Input{Name: "standard input", Reader: stdin})
			l.size = unknownSize
			continue
		}
		file, err := os.Open(name)
		if err != nil && (name == "burst" || name == "capacity") {
			return usageError{fmt.Errorf("%q was taken for a file: quote the whole limit, as in --limit '100/min burst 20'", name)}
		}
		if err != nil {
			return err
		}
		l.files = append(l.files, file)
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(opened, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			return usageError{fmt.Errorf("%s is named twice, which would double its traffic", printable(name))}
		}
		opened = append(opened, info)
		l.inputs = append(l.inputs, accesslog.Input{Name: printable(name), Reader: file})
		if l.size != unknownSize && info.Mode().IsRegular() {
			l.size += info.Size()
		} else {
			l.size = unknownSize
		}
	}
	return nil
}

func (l *logs) showProgress(w io.Writer) {
	l.progress = progressbar.NewOptions64(l.size,
		progressbar.OptionSetWriter(w),
		progressbar.OptionSetDescription("replaying"),
		progressbar.OptionShowBytes(true),
		progressbar.OptionSetWidth(24),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0), // turn as bytes arrive
		progressbar.OptionClearOnFinish())
	for i, in := range l.inputs {
		// Unlike a TeeReader, this ignores the bar's complaint when a live log
		// has outgrown its size.
		counting := progressbar.NewReader(in.Reader, l.progress)
		l.inputs[i].Reader = &counting
	}
}

// close has no error to report: the files were only read.
func (l *logs) close() {
	if l.progress != nil {
		_ = l.progress.Finish()
	}
	for _, file := range l.files {
		_ = file.Close()
	}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
