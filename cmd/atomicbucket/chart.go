package main

import (
	"bytes"
	"image/color"
	"slices"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/atomicbucket/atomicbucket"

	"github.com/atomicbucket/atomicbucket/cmd/atomicbucket/internal/replay"
)

// The chart paints its own background, so it reads on light and dark pages. The
// two series differ in lightness, so it also reads without color.
var (
	paper        = color.White
	ink          = color.RGBA{0x1f, 0x23, 0x28, 0xff}
	axisColor    = color.RGBA{0x59, 0x63, 0x6e, 0xff}
	gridColor    = color.RGBA{0xe4, 0xe8, 0xec, 0xff}
	offeredColor = color.RGBA{0xf5, 0xb9, 0x7f, 0xff}
	grantedColor = color.RGBA{0x0b, 0x5c, 0xad, 0xff}
)

const (
	margin     vg.Length = 14
	lineHeight vg.Length = 20
	// widestFallback leaves room for a viewer that has only DejaVu Sans.
	widestFallback = 1.15
)

// A chart is a grid of timelines. Those in a column share their scales.
type chart struct {
	title                   string
	columns                 []string // headings of two lines, if any
	rows                    [][]panel
	panelWidth, panelHeight vg.Length
	timeTicks               plot.Ticker
}

type panel struct {
	title    string
	limit    atomicbucket.Limit // zero if only the offered traffic is shown
	timeline *replay.Timeline
}

func (p panel) queues() bool { return p.limit.Algorithm() == atomicbucket.AlgorithmLeakyBucket }

func offeredIn(b replay.Bin) int64 { return b.Offered }
func grantedIn(b replay.Bin) int64 { return b.Granted }

func (c chart) svg() ([]byte, error) {
	grid := draw.Tiles{
		Rows: len(c.rows), Cols: len(c.rows[0]),
		PadTop: margin + 2*lineHeight, PadBottom: margin, PadLeft: margin, PadRight: margin,
		PadX: margin, PadY: margin,
	}
	if len(c.columns) > 0 {
		grid.PadTop += 2 * lineHeight
	}
	image := vgsvg.New(
		vg.Length(grid.Cols)*c.panelWidth+2*margin,
		vg.Length(grid.Rows)*c.panelHeight+grid.PadTop+margin)
	canvas := draw.New(image)
	fill(canvas, paper, canvas.Rectangle)
	c.drawHeading(canvas)
	for column := range grid.Cols {
		if len(c.columns) > 0 {
			top := grid.At(canvas, column, 0)
			corner := vg.Point{X: top.Center().X, Y: canvas.Max.Y - margin - 2.2*lineHeight}
			style := textStyle(11.5)
			style.XAlign = text.XCenter
			canvas.FillText(style, corner, c.columns[column])
		}
		tallest := c.tallest(column)
		for row := range grid.Rows {
			c.plot(c.rows[row][column], tallest).Draw(grid.At(canvas, column, row))
		}
	}
	var out bytes.Buffer
	_, err := image.WriteTo(&out)
	// The text was measured in Liberation Sans, which has Arial's widths.
	return bytes.ReplaceAll(out.Bytes(), []byte("font-family:Liberation Sans"),
		[]byte("font-family:Liberation Sans,Arial,Helvetica,sans-serif")), err
}

// drawHeading draws the title and, below it, the legend.
func (c chart) drawHeading(canvas draw.Canvas) {
	pen := vg.Point{X: margin, Y: canvas.Max.Y - margin}
	canvas.FillText(textStyle(14), pen, c.title)
	pen.Y -= lineHeight
	style := textStyle(10)
	write := func(label string) {
		canvas.FillText(style, pen, label)
		pen.X += style.Width(label)*widestFallback + margin
	}
	key := func(c color.Color, label string) {
		fill(canvas, c, vg.Rectangle{Min: pen.Add(vg.Point{Y: -11}), Max: pen.Add(vg.Point{X: 9, Y: -2})})
		pen.X += 13
		write(label)
	}
	write("Requests in each " + span(c.rows[0][0].timeline.Width) + ":")
	key(offeredColor, "offered")
	switch panels := slices.Concat(c.rows...); {
	case slices.ContainsFunc(panels, panel.queues):
		key(grantedColor, "granted (by a leaky bucket: when it leaves the queue)")
	case panels[0].limit != atomicbucket.Limit{}:
		key(grantedColor, "granted")
	}
}

func (c chart) tallest(column int) (count int64) {
	for _, row := range c.rows {
		for _, b := range row[column].timeline.Bins {
			count = max(count, b.Offered, b.Granted)
		}
	}
	return count
}

func (c chart) plot(from panel, tallest int64) *plot.Plot {
	p := plot.New()
	p.Title.Text = from.title
	p.Title.TextStyle.Font, p.Title.TextStyle.Color = sans(10), ink
	p.Title.Padding = 3
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Color, axis.Tick.Color, axis.Tick.Label.Color = axisColor, axisColor, axisColor
		axis.Tick.Label.Font = sans(9)
		axis.Tick.Length, axis.Padding = 3, 0
	}
	p.X.Min, p.X.Max = seconds(from.timeline.Start), seconds(from.timeline.End())
	p.Y.Min, p.Y.Max = 0, float64(tallest)
	p.X.Tick.Marker, p.Y.Tick.Marker = c.timeTicks, countTicks{}
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = gridColor, gridColor
	p.Add(grid, bars{from.timeline, offeredIn, offeredColor}, bars{from.timeline, grantedIn, grantedColor})
	return p
}

// bars plots one series of a timeline. Unlike plotter.BarChart, it makes each
// bar as wide as its bin, and writes them all as one path.
type bars struct {
	timeline *replay.Timeline
	count    func(replay.Bin) int64
	color    color.Color
}

func (b bars) Plot(canvas draw.Canvas, p *plot.Plot) {
	_, y := p.Transforms(&canvas)
	width := canvas.Size().X / vg.Length(len(b.timeline.Bins))
	var gap vg.Length
	if width > 4 { // narrower bars would shimmer
		gap = width / 10
	}
	var path vg.Path
	for i, bin := range b.timeline.Bins {
		if n := b.count(bin); n > 0 {
			left := canvas.Min.X + vg.Length(i)*width
			path = append(path, vg.Rectangle{
				Min: vg.Point{X: left + gap, Y: y(0)},
				Max: vg.Point{X: left + width - gap, Y: y(float64(n))},
			}.Path()...)
		}
	}
	canvas.SetColor(b.color)
	canvas.Fill(path)
}

func fill(canvas draw.Canvas, c color.Color, r vg.Rectangle) {
	canvas.SetColor(c)
	canvas.Fill(r.Path())
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func textStyle(size vg.Length) text.Style {
	return text.Style{Color: ink, Font: sans(size), YAlign: text.YTop, Handler: plot.DefaultTextHandler}
}

func seconds(nanos int64) float64 { return time.Duration(nanos).Seconds() }
