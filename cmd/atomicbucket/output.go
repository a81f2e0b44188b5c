package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
)

// A report is a command's result. It is also marshaled as JSON.
type report interface {
	// writeText writes cells that end in tabs, which are aligned afterwards.
	writeText(w io.Writer)
	chart() chart
}

// outputFlags are common to the commands.
type outputFlags struct {
	JSON bool   `help:"Print JSON instead of text."`
	SVG  string `placeholder:"FILE" help:"Also draw offered and granted traffic over time."`
}

// check keeps "--svg *.log", with the chart's name forgotten, from destroying a log.
func (f outputFlags) check() error {
	info, err := os.Stat(f.SVG)
	if err == nil && info.Size() > 0 && !strings.EqualFold(filepath.Ext(f.SVG), ".svg") {
		return usageError{fmt.Errorf("--svg: %s exists and is not named .svg, so it will not be overwritten", f.SVG)}
	}
	return nil
}

// write prints r before it draws it, so that a bad --svg does not cost the result.
func (f outputFlags) write(out io.Writer, r report) error {
	if err := f.print(out, r); err != nil || f.SVG == "" {
		return err
	}
	svg, err := r.chart().svg()
	if err != nil {
		return err
	}
	return os.WriteFile(f.SVG, svg, 0o666)
}

func (f outputFlags) print(out io.Writer, r report) error {
	if f.JSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	r.writeText(table)
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := text.WriteTo(out)
	return err
}
