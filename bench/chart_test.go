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
	chartWidth, chartHeight = 890, 430
	plotTop, plotBottom     = 94.0, 380.0
	plotWidth, lineHeight   = 370.0, 17.0
	chartEnd                = relief + 20*sec
)

// A pen draws one library. Later ones are thinner, so that lines which coincide all show.
type pen struct {
	colour, dashes string
	width          float64
}

// A panel plots a figure for each second of the storm.
type panel struct {
	figure
	left, top, bottom float64
	step              float64 // between grid lines
	tick              func(float64) string
	labelAt           time.Duration
}

func outageChart(t *testing.T, showings []showing) []byte {
	t.Helper()
	svg := new(bytes.Buffer)
	const title = "A host answers 503 for a minute"
	fmt.Fprintf(svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" height="%[2]d" role="img" `+
		`font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="%s">`+"\n<title>%s: load, failures and waits over time</title>\n",
		chartWidth, chartHeight, ink, title)
	text(svg, 8, 24, `font-size="19" font-weight="bold"`, title)
	text(svg, 8, 45, "", "Simulated. keel is untuned, and each peer has its best tuning for this storm. Labels sum up the outage.")
	for _, p := range []panel{{
		figure: figure{"Load: requests sent for each call", sim.Report.Load, func(x float64) string { return multiple(x) + "×" }},
		left:   48, top: plotTop, bottom: plotBottom, labelAt: onset + 17*sec,
		step: 1, tick: func(x float64) string { return fmt.Sprint(x, "×") },
	}, {
		figure: figure{"Calls that fail", sim.Report.FailureRate, func(x float64) string { return fmt.Sprintf("%.0f%%", 100*x) }},
		left:   498, top: plotTop, bottom: plotTop + 116, labelAt: onset + 2*sec,
		step: 0.5, tick: percent,
	}, {
		figure: quantile("Median wait for an answer", sim.Report.Latency, 0.5),
		left:   498, top: plotBottom - 116, bottom: plotBottom, labelAt: onset + 7*sec,
		step: 8, tick: func(x float64) string { return fmt.Sprint(x, " s") },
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
	most := p.step
	for _, s := range showings {
		for _, second := range s.sample.Window(0, chartEnd).Timeline() {
			most = max(most, p.step*math.Ceil(p.read(second)/p.step))
		}
	}
	y := func(value float64) float64 { return p.bottom - (p.bottom-p.top)*value/most }
	p.drawGrid(svg, most, y)

	pens := []pen{{"#2f81f7", "none", 5}, {"#e06c00", "5 4", 2.5}, {"#b055c9", "none", 1.5}}
	var labels []label
	for i, s := range showings {
		l := label{colour: pens[i].colour, words: s.library + " " + p.format(p.read(s.sample.Window(onset, relief)))}
		fmt.Fprintf(svg, `<polyline fill="none" stroke="%s" stroke-dasharray="%s" stroke-width="%v" stroke-linejoin="round" points="`,
			pens[i].colour, pens[i].dashes, pens[i].width)
		for _, second := range s.sample.Window(0, chartEnd).Timeline() {
			fmt.Fprintf(svg, "%.1f,%.1f ", p.x(second.From+sec/2), y(p.read(second)))
			if second.From >= onset+20*sec && second.From < relief-20*sec { // where it has settled
				l.line = max(l.line, y(p.read(second)))
			}
		}
		svg.WriteString("\"/>\n")
		labels = append(labels, l)
	}
	p.drawLabels(svg, labels)
}

func (p panel) drawGrid(svg *bytes.Buffer, most float64, y func(float64) float64) {
	text(svg, p.left-40, p.top-16, `font-size="15" font-weight="bold"`, p.name)
	fmt.Fprintf(svg, `<rect x="%.1f" y="%v" width="%.1f" height="%v" opacity="0.1"/>`+"\n",
		p.x(onset), p.top, p.x(relief)-p.x(onset), p.bottom-p.top)
	for value := 0.0; value <= most; value += p.step {
		fmt.Fprintf(svg, `<path d="M%v %.1fh%v" stroke="%s" opacity="0.2"/>`+"\n", p.left, y(value), plotWidth, ink)
		text(svg, p.left-7, y(value)+4, `text-anchor="end"`, p.tick(value))
	}
	if p.bottom < plotBottom {
		return // it shares the time axis of the panel below
	}
	const centred = `text-anchor="middle"`
	for at := time.Duration(0); at <= chartEnd; at += 20 * sec {
		text(svg, p.x(at), p.bottom+20, centred, fmt.Sprint(at.Seconds(), " s"))
	}
	fmt.Fprintf(svg, `<path d="M%.1f %vv5H%.1fv-5" fill="none" stroke="%s"/>`+"\n", p.x(onset), p.bottom+25, p.x(relief), ink)
	text(svg, p.x((onset+relief)/2), p.bottom+45, centred, "outage")
}

type label struct {
	colour, words string
	line          float64 // the y of the line that it names
}

// drawLabels puts each label beside its line, on the side that has more room, and
// stacks those that would collide.
func (p panel) drawLabels(svg *bytes.Buffer, labels []label) {
	middle := (p.top + p.bottom) / 2
	fromMiddle := func(l label) float64 { return math.Round(math.Abs(l.line-middle) / lineHeight) }
	slices.SortStableFunc(labels, func(a, b label) int { return cmp.Compare(fromMiddle(b), fromMiddle(a)) })
	var taken []float64
	for _, l := range labels {
		inwards := math.Copysign(1, middle-l.line)
		y := l.line + inwards*(lineHeight-2)
		for slices.ContainsFunc(taken, func(other float64) bool { return math.Abs(other-y) < lineHeight }) {
			y += inwards
		}
		taken = append(taken, y)
		text(svg, p.x(p.labelAt), y+4, `font-weight="bold" fill="`+l.colour+`"`, l.words)
	}
}
