package measure

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInterleaveRotatesAndTakesMedians(t *testing.T) {
	var order string
	trial := func(name string, samples ...float64) Trial {
		return func() ([]float64, error) {
			order += name
			sample := samples[0]
			samples = samples[1:]
			return []float64{sample, -sample}, nil
		}
	}
	medians, err := Interleave(3, trial("a", 9, 1, 2), trial("b", 5, 70, 6))
	require.NoError(t, err)
	require.Equal(t, "abbaab", order)
	require.Equal(t, [][]float64{{2, -2}, {6, -6}}, medians)
}

func TestQuantileIsTheNearestRank(t *testing.T) {
	sorted := []int{10, 20, 30, 40}
	for q, want := range map[float64]int{0: 10, 0.5: 20, 0.51: 30, 0.99: 40, 1: 40} {
		require.Equal(t, want, Quantile(sorted, q), "q = %v", q)
	}
}

func TestRewriteTouchesOnlyItsOwnPart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(path, []byte("top\n<!-- begin a -->old<!-- end a -->\nfoot\n"), 0o644))

	require.NoError(t, Rewrite(path, "a", Table([]string{"row", "ns"}, [][]string{{"one", "1"}})))
	require.ErrorContains(t, Rewrite(path, "b", "text"), "<!-- begin b -->")

	page, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "top\n<!-- begin a -->\n\n| row | ns |\n|---|--:|\n| one | 1 |\n\n<!-- end a -->\nfoot\n", string(page))
}
