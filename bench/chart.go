package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/go-analyze/charts"
)

// charted names the rows of the checks table that the chart shows, from the top.
var charted = []string{
	"one key, granted",
	"one key, all cores",
	"10,000 keys, uniform",
	"1,000,000 keys, Zipf",
	"1,000,000 keys, uniform",
	"only new keys",
}

// writeChart draws ours against the fastest exact peer of each row.
func writeChart(path string, t *table) error {
	var names, ourLabels, peerLabels []string
	var ours, peers []float64
	for _, name := range slices.Backward(charted) {
		r := t.rows[slices.IndexFunc(t.rows, func(r *row) bool { return r.name == name })]
		our, _ := r.cells[0].value()
		peer, best, _ := t.bestPeer(r)
		names, ours, peers = append(names, name), append(ours, our), append(peers, best)
		ourLabels = append(ourLabels, fmt.Sprintf("%.0f ns, %s", our, formatLead(best/our)))
		peerLabels = append(peerLabels, fmt.Sprintf("%.0f ns, %s", best, peer))
	}

	chart := charts.NewBarChartOptionWithData([][]float64{ours, peers})
	chart.Horizontal = true
	chart.Theme = charts.GetTheme(charts.ThemeLight).WithSeriesColors([]charts.Color{charts.ColorFromHex("#0969da"), charts.ColorFromHex("#afb8c1")})
	chart.Title.Text = "Time per check (shorter is better)"
	chart.Legend.SeriesNames = []string{"atomicbucket", "fastest exact peer"}
	chart.Legend.Offset = charts.OffsetRight
	chart.CategoryAxis.Labels = names
	// The longest bar leaves room for its label.
	longest := max(slices.Max(ours), slices.Max(peers))
	chart.ValueAxis = []charts.ValueAxisOption{{Show: new(false), Min: new(0.0), Max: new(1.35 * longest)}}
	for i, labels := range [][]string{ourLabels, peerLabels} {
		chart.SeriesList[i].Label = charts.SeriesLabel{
			Show:           new(true),
			LabelFormatter: func(bar int, _ string, _ float64) (string, *charts.LabelStyle) { return labels[bar], nil },
		}
	}

	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: 800, Height: 420})
	if err := painter.BarChart(chart); err != nil {
		return err
	}
	svg, err := painter.Bytes()
	if err != nil {
		return err
	}
	return os.WriteFile(path, svg, 0o644)
}
