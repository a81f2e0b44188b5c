// Command bench measures atomicbucket beside its peers and prints Markdown
// tables. Run it from the repository's root; docs/performance.md has the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/atomicbucket/atomicbucket/bench/internal/measure"
)

var (
	rowPattern, contenderPattern regexp.Regexp

	requests   = flag.Int("requests", usualRequests, "requests in a measurement; more make a fuller profile")
	quick      = flag.Bool("quick", false, "one round of half the requests, without the rows of over 1,000,000 keys")
	rounds     = flag.Int("rounds", 0, "rounds to take the median of (default 15, and fewer for many keys)")
	list       = flag.Bool("list", false, "print the names of the rows, and measure nothing")
	write      = flag.Bool("write", false, "rewrite the tables and the chart in docs/")
	cpuProfile = flag.String("cpuprofile", "", "write a CPU profile to `file`; pprof's -tagfocus=timed leaves out the set-up")
	child      = flag.String("child", "", "used by this command to measure a `scene` under the purego tag")
)

func main() {
	log.SetFlags(0)
	flag.TextVar(&rowPattern, "run", regexp.MustCompile(""), "measure the rows whose \"table/row\" matches `regexp`")
	flag.TextVar(&contenderPattern, "only", regexp.MustCompile(""), "measure the contenders that match `regexp`, such as ours or 'ours|xsync'")
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run() (err error) {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; use -run to pick rows", flag.Arg(0))
	case *rounds < 0:
		return errors.New("-rounds must not be negative")
	case *requests < 1 || *requests > maxRequests:
		return fmt.Errorf("-requests must be from 1 to %d", maxRequests)
	case *write && flag.NFlag() > 1 && *child == "":
		return errors.New("-write records a whole run by the method that the docs describe, so it goes with no other flag")
	}
	if _, err := os.Stat(performancePage); *write && err != nil {
		return fmt.Errorf("-write needs the repository's root as the current directory: %w", err)
	}
	how := effort{scale: float64(*requests) / usualRequests, rounds: *rounds}
	if *quick {
		how = effort{scale: how.scale / 2, rounds: max(*rounds, 1)}
	}
	p := newPlan(million)
	chosen := p.choose(&rowPattern, &contenderPattern, *quick)
	switch {
	case len(chosen) == 0:
		return errors.New("no row matches; -list prints their names")
	case *list:
		fmt.Println(strings.Join(chosen, "\n"))
		return nil
	case *child != "":
		return p.serveParent(*child, how.trial)
	}

	if *cpuProfile != "" {
		file, createErr := os.Create(*cpuProfile)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	dir, err := os.MkdirTemp("", "atomicbucket-bench")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	// What was measured is worth printing even if a scene failed.
	err = p.play(how, withPortableChild(dir, how.trial), os.Stderr)
	p.print(os.Stdout)
	if *write && err == nil {
		return p.write(".")
	}
	return err
}

// choose marks what is to be measured, and returns the full names of the rows.
func (p *plan) choose(rows, contenders *regexp.Regexp, skipHuge bool) (names []string) {
	for _, t := range p.tables {
		for _, r := range t.rows {
			if !rows.MatchString(t.fullName(r)) || skipHuge && r.cells[0].scene.keys > million {
				continue
			}
			for _, c := range r.cells {
				if c.result != nil && contenders.MatchString(c.entry.name) {
					c.wanted, r.chosen = true, true
				}
			}
			if r.chosen {
				names = append(names, t.fullName(r))
			}
		}
	}
	return names
}

func (t *table) fullName(r *row) string { return t.name + "/" + strings.ReplaceAll(r.name, "`", "") }

func (p *plan) play(how effort, trial trialFunc, progress io.Writer) (err error) {
	began := time.Now()
	for _, s := range p.scenes {
		start := time.Now()
		err = errors.Join(err, s.play(how, trial))
		if took := time.Since(start); took > time.Second {
			fmt.Fprintf(progress, "%5.1f s  %s\n", took.Seconds(), s.name)
		}
	}
	fmt.Fprintf(progress, "%5.1f s  in all\n", time.Since(began).Seconds())
	return err
}

func (p *plan) print(out io.Writer) {
	var missed []string
	for _, t := range p.tables {
		chosen := slices.DeleteFunc(slices.Clone(t.rows), func(r *row) bool { return !r.chosen })
		if len(chosen) > 0 {
			fmt.Fprintf(out, "## %s\n\n%s\n", t.name, t.markdown(chosen, true))
		}
		for _, r := range chosen {
			if _, miss := t.judge(r); miss {
				missed = append(missed, t.fullName(r))
			}
		}
	}
	fmt.Fprintf(out, "Measured on %s.\n", measure.Hardware())
	if missed != nil {
		fmt.Fprintf(out, "\nMissed a target:\n\n- %s\n", strings.Join(missed, "\n- "))
	}
}
