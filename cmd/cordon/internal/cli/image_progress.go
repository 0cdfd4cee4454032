package cli

import (
	"fmt"
	"os"
	"time"

	"github.com/docker/go-units"
	"github.com/schollz/progressbar/v3"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// A pullReporter announces each pull on standard error, and on a terminal also draws a bar.
type pullReporter struct{}

func (pullReporter) StartPull(reference string, total int64) supervisor.PullProgress {
	say(fmt.Sprintf("pulling %s (%v)", reference, units.BytesSize(float64(total))))
	return pullBar{progressbar.NewOptions64(max(total, 1),
		progressbar.OptionSetVisibility(isTerminal(os.Stderr)), progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(20), progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetRenderBlankState(true))}
}

// A pullBar ignores its errors, which are those of writing to a terminal that has hung up.
type pullBar struct{ bar *progressbar.ProgressBar }

func (p pullBar) Add(bytes int64) { _ = p.bar.Add64(bytes) }

func (p pullBar) Done() {
	if isTerminal(os.Stderr) {
		_ = p.bar.Clear()
	}
}
