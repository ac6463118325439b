package bench

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"html"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	sim "github.com/keel/keel/httptestutil"
)

// The chart has no background, and only mid-tones, since a page's theme need not be
// the one that the browser tells an image about.
const (
	ink                     = "#757e89"
	chartWidth, chartHeight = 880, 400
	plotTop, plotBottom     = 96.0, 350.0
	plotWidth, lineHeight   = 370.0, 17.0
	chartEnd                = relief + 20*sec
)

// A pen draws one library. Later ones are thinner, so that lines which coincide all show.
type pen struct {
	colour, dashes string
	width          float64
}

// A panel plots one figure for each second of the storm.
type panel struct {
	title string
	left  float64
	read  func(sim.Report) float64
	step  float64 // between grid lines
	tick  func(float64) string
	label func(sim.Report) string // sums a line up
}

func outageChart(t *testing.T, showings []showing) []byte {
	t.Helper()
	svg := new(bytes.Buffer)
	const title = "A host answers 503 for a minute"
	fmt.Fprintf(svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" height="%[2]d" role="img" `+
		`font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="%s">`+"\n<title>%s: load and failures over time</title>\n",
		chartWidth, chartHeight, ink, title)
	text(svg, 8, 24, `font-size="19" font-weight="bold"`, title)
	text(svg, 8, 45, "", "Simulated. keel's default chain against each peer's best tuning for this storm.")
	for _, p := range []panel{{
		title: "Load: requests sent for each call", left: 48, read: sim.Report.Load,
		step: 1, tick: func(y float64) string { return digits(y, 2) + "×" },
		label: func(r sim.Report) string { return multiple(r.Window(onset, relief).Load()) + "×" },
	}, {
		title: "Calls that fail, and the median wait", left: 494, read: sim.Report.FailureRate,
		step: 0.25, tick: percent,
		label: func(r sim.Report) string { return seconds(r.Window(onset, relief).Latency(0.5).Seconds()) },
	}} {
		p.draw(svg, showings)
	}
	svg.WriteString("</svg>\n")
	require.NoError(t, xml.Unmarshal(svg.Bytes(), new(struct{})))
	require.NotContains(t, svg.String(), "NaN")
	return svg.Bytes()
}

func text(svg *bytes.Buffer, x, y float64, attributes, words string) {
	fmt.Fprintf(svg, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(words))
}

func (p panel) x(at time.Duration) float64 { return p.left + plotWidth*float64(at)/float64(chartEnd) }

func (p panel) draw(svg *bytes.Buffer, showings []showing) {
	top := p.step
	for _, s := range showings {
		for _, second := range s.sample.Window(0, chartEnd).Timeline() {
			top = max(top, p.step*math.Ceil(p.read(second)/p.step))
		}
	}
	y := func(value float64) float64 { return plotBottom - (plotBottom-plotTop)*value/top }
	p.drawAxes(svg, top, y)

	pens := []pen{{"#2f81f7", "none", 4.5}, {"#d9640c", "5 4", 2}, {"#b055c9", "none", 1.5}}
	var labels []label
	for i, s := range showings {
		fmt.Fprintf(svg, `<polyline fill="none" stroke="%s" stroke-dasharray="%s" stroke-width="%v" stroke-linejoin="round" points="`,
			pens[i].colour, pens[i].dashes, pens[i].width)
		for _, second := range s.sample.Window(0, chartEnd).Timeline() {
			fmt.Fprintf(svg, "%.1f,%.1f ", p.x(second.From+sec/2), y(p.read(second)))
		}
		svg.WriteString("\"/>\n")
		labels = append(labels, label{pens[i], s.library + "  " + p.label(s.sample), y(p.read(s.sample.Window(onset+20*sec, relief-20*sec)))})
	}
	drawLabels(svg, p.x(onset+13*sec), labels)
}

func (p panel) drawAxes(svg *bytes.Buffer, top float64, y func(float64) float64) {
	const centred = `text-anchor="middle"`
	text(svg, p.left-40, plotTop-18, `font-size="15" font-weight="bold"`, p.title)
	fmt.Fprintf(svg, `<rect x="%.1f" y="%v" width="%.1f" height="%v" opacity="0.1"/>`+"\n",
		p.x(onset), plotTop, p.x(relief)-p.x(onset), plotBottom-plotTop)
	for value := 0.0; value <= top; value += p.step {
		fmt.Fprintf(svg, `<path d="M%v %.1fh%v" stroke="%s" opacity="0.25"/>`+"\n", p.left, y(value), plotWidth, ink)
		text(svg, p.left-7, y(value)+4, `text-anchor="end"`, p.tick(value))
	}
	for at := time.Duration(0); at <= chartEnd; at += 20 * sec {
		text(svg, p.x(at), plotBottom+20, centred, fmt.Sprint(at.Seconds(), " s"))
	}
	fmt.Fprintf(svg, `<path d="M%.1f %vv5H%.1fv-5" fill="none" stroke="%s"/>`+"\n", p.x(onset), plotBottom+25, p.x(relief), ink)
	text(svg, p.x((onset+relief)/2), plotBottom+45, centred, "outage")
}

type label struct {
	pen
	words string
	line  float64 // the height of the line that it names
}

// drawLabels puts each label beside its line, on the side that has more room, and
// stacks those that would collide.
func drawLabels(svg *bytes.Buffer, x float64, labels []label) {
	const middle = (plotTop + plotBottom) / 2
	slices.SortStableFunc(labels, func(a, b label) int { return cmp.Compare(math.Abs(b.line-middle), math.Abs(a.line-middle)) })
	var taken []float64
	for _, l := range labels {
		inwards := math.Copysign(1, middle-l.line)
		y := l.line + inwards*lineHeight
		for slices.ContainsFunc(taken, func(other float64) bool { return math.Abs(other-y) < lineHeight }) {
			y += inwards
		}
		taken = append(taken, y)
		text(svg, x, y+5, `font-size="14" font-weight="bold" xml:space="preserve" fill="`+l.colour+`"`, l.words)
	}
}
