package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	everything = regexp.MustCompile("")
	// With fewer keys, one could fill a log of 10 if the run took under its window.
	tiny = effort{scale: 1.0 / 512, rounds: 1, maxKeys: 8000}
)

// Every row runs and passes its checks of keys and grants, and the docs can be written from them.
func TestEveryRowIsMeasuredAndWritten(t *testing.T) {
	p := newPlan(10)
	p.choose(everything, everything, false)
	require.NoError(t, p.play(tiny, tiny.trial, io.Discard))

	root := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(root, "docs"), os.DirFS("../docs")))
	readme, err := os.ReadFile("../" + readmePage)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(root, readmePage), readme, 0o600))
	require.NoError(t, os.RemoveAll(filepath.Join(root, chartFile)))
	require.NoError(t, p.write(root))
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(root, name))
		require.NoError(t, err)
		return string(text)
	}
	page := read(performancePage)
	require.Contains(t, page, "| one key, granted | "+p.table("checks").rows[0].cells[0].String()+" |")
	require.NotRegexp(t, "MISSED|target", page)
	require.Contains(t, read(algorithmsPage), p.table("cost").markdown(p.table("cost").rows, false))
	require.Contains(t, read(readmePage), p.highlighted(headlines))
	require.Contains(t, read(chartFile), charted[0])

	// A row that a peer wins is published, whichever it is.
	lost := p.table("scale").rows[0]
	lost.cells[0].medians[nanoseconds] = 1e9
	require.NoError(t, p.write(root))
	require.Contains(t, read(performancePage), "| scale/"+lost.name+" | 1,000,000,000 ns |")
}

func TestWrongGrantsFailTheRun(t *testing.T) {
	p := new(plan)
	p.lineUp("test", "", emptyCall).time("refused", p.filled(1, strict), load{refused: true})
	p.choose(everything, everything, false)
	require.ErrorContains(t, p.play(tiny, tiny.trial, io.Discard), "want 0 to 0")
}

func TestEvictedKeysFailALiveScene(t *testing.T) {
	p := new(plan)
	s := p.scene(scene{policy: roomy, keys: 100, passes: 1, live: true})
	reset := probe{"reset", nil, func(st *stage) ([]float64, error) {
		for _, call := range []string{"Allow, Reset", "Sweep"} {
			newCaller, err := st.requests(call, inTurn, 1)
			require.NoError(t, err)
			newCaller()(0, 1)
		}
		return nil, nil
	}}
	_, err := tiny.trial(turn{s.result(plain, reset)})
	require.ErrorContains(t, err, "holds 99 keys, want 100")
}

func TestLeadIsOverTheFastestExactPeer(t *testing.T) {
	p := new(plan)
	checks := p.lineUp("test", "ns", plain, sethvargo, ulule, lossy)
	checks.time("row", p.filled(1, roomy), load{}, faster(3), fasterThan("lossy", 1.8))
	p.choose(everything, everything, false)
	for i, ns := range []float64{10, 50, 29.99, 20} {
		checks.rows[0].cells[i].medians = []float64{ns, 0}
	}
	require.Contains(t, checks.markdown(checks.rows, true), "| row | 10.0 | 50.0 | 30.0 | 20.0 | 2.9x | **MISSED** 3x; 1.8x lossy (is 2.00x) |")
}

func TestKeysAreDistinctAndOfEveryLength(t *testing.T) {
	const n = 10_000
	numbers, err := inTurn.numbers(n, n)
	require.NoError(t, err)
	keys := make([]string, n)
	stringKeys.layOut(numbers)(0, keys)
	distinct, lengths := map[string]bool{}, map[int]bool{}
	for number, key := range keys {
		require.True(t, key == stringKeys.one(uint32(number)))
		distinct[key], lengths[len(key)] = true, true
	}
	require.Len(t, distinct, n)
	require.Len(t, lengths, 57)
	require.True(t, lengths[8] && lengths[64])
	require.Len(t, keys[0], 36)
}
