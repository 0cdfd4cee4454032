package main

import (
	"cmp"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

const (
	chartWidth, plotLeft, plotWidth = 660, 200, 390
	plotTop, barPitch, barHeight    = 36, 26, 16
	// An image cannot know its page's colour, so these are mid tones that show on white and on black.
	inkColour, ourColour, otherColour = "#747d87", "#2f81f7", "#8c959f"
)

// chart draws the back-to-back median times of "true". The timings must include at least one.
func chart(timings []timing) string {
	bars := slices.DeleteFunc(slices.Clone(timings), func(t timing) bool {
		return t.samples[backToBack] == nil || t.row != "exec" && t.row != "oneshot"
	})
	slices.SortFunc(bars, func(a, b timing) int {
		return cmp.Compare(a.samples[backToBack].median(), b.samples[backToBack].median())
	})
	power := func(t timing) float64 { return math.Log10(inMillis(t.samples[backToBack].median())) }
	// The axis starts far enough down for the shortest bar to have a length.
	low, high := math.Floor(power(bars[0])-0.2), math.Ceil(power(bars[len(bars)-1]))
	length := func(power float64) float64 { return plotWidth * (power - low) / (high - low) }
	bottom := plotTop + len(bars)*barPitch

	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	const title = "Time to run true: median, log scale, shorter is better"
	line(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="sans-serif" font-size="13" fill="%s">`,
		chartWidth, bottom+26, inkColour)
	line(`<title>%s</title><text x="%d" y="20" font-weight="bold" text-anchor="middle">%[1]s</text>`, title,
		chartWidth/2)
	for tick := int(low); tick <= int(high); tick++ {
		x := plotLeft + length(float64(tick))
		line(`<path d="M%.0f %dV%d" stroke="%s" opacity=".25"/><text x="%.0[1]f" y="%[5]d" font-size="11" `+
			`text-anchor="middle">%g ms</text>`,
			x, plotTop, bottom, inkColour, bottom+16, math.Pow10(tick))
	}
	for i, bar := range bars {
		top, width := plotTop+i*barPitch+(barPitch-barHeight)/2, length(power(bar))
		label := html.EscapeString(strings.ReplaceAll(bar.name, "`", ""))
		colour, emphasis := otherColour, ""
		if bar.ours {
			colour, emphasis = ourColour, fmt.Sprintf(` fill="%s" font-weight="bold"`, ourColour)
		}
		line(`<rect x="%d" y="%d" width="%.0f" height="%d" rx="2" fill="%s"/>`, plotLeft, top, width, barHeight, colour)
		line(`<g%s><text x="%d" y="%d" text-anchor="end">%s</text><text x="%.0f" y="%[3]d">%[6]s ms</text></g>`,
			emphasis, plotLeft-8, top+barHeight-3, label, plotLeft+width+6,
			millis(bar.samples[backToBack].median()))
	}
	line(`</svg>`)
	return out.String()
}
