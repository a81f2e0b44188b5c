package main

import (
	"errors"
	"path/filepath"

	"github.com/atomicbucket/atomicbucket/bench/internal/measure"
)

const (
	performancePage = "docs/performance.md"
	algorithmsPage  = "docs/algorithms.md"
	chartFile       = "docs/speed.svg"
)

// write puts each complete table in its section of the docs under root.
func (p *plan) write(root string) (err error) {
	performance := filepath.Join(root, performancePage)
	for _, t := range p.tables {
		if !t.complete() {
			continue
		}
		page := performance
		switch t.name {
		case "cost":
			page = filepath.Join(root, algorithmsPage)
		case "checks":
			err = errors.Join(err, writeChart(filepath.Join(root, chartFile), t),
				measure.Rewrite(performance, "hardware", "Measured on "+measure.Hardware()+"."))
		}
		err = errors.Join(err, measure.Rewrite(page, t.name, t.markdown()))
	}
	return err
}
