// Package measure holds what every benchmark command here shares: interleaved
// rounds, medians and quantiles, and the Markdown that reports them.
package measure

import (
	"cmp"
	"math"
	"slices"
)

// A Trial measures one contender once. It returns the same figures, in the
// same order, every time.
type Trial func() ([]float64, error)

// Interleave runs every trial once a round and returns, for each trial, the
// median of each of its figures. Each round starts one trial further on, so
// that neither drift nor going first favours a contender.
func Interleave(rounds int, trials ...Trial) ([][]float64, error) {
	samples := make([][][]float64, len(trials)) // by trial, figure and round
	for round := range rounds {
		for turn := range trials {
			trial := (round + turn) % len(trials)
			figures, err := trials[trial]()
			if err != nil {
				return nil, err
			}
			if round == 0 {
				samples[trial] = make([][]float64, len(figures))
			}
			for i, figure := range figures {
				samples[trial][i] = append(samples[trial][i], figure)
			}
		}
	}
	medians := make([][]float64, len(trials))
	for trial, figures := range samples {
		for _, figure := range figures {
			medians[trial] = append(medians[trial], Median(figure))
		}
	}
	return medians, nil
}

// Median returns the middle of samples, or the lower of the middle two.
func Median[T cmp.Ordered](samples []T) T {
	return Quantile(slices.Sorted(slices.Values(samples)), 0.5)
}

// Quantile returns the smallest of the sorted samples that at least the
// fraction q of them do not exceed. There must be at least one.
func Quantile[T cmp.Ordered](sorted []T, q float64) T {
	rank := int(math.Ceil(q * float64(len(sorted))))
	return sorted[max(rank, 1)-1]
}
