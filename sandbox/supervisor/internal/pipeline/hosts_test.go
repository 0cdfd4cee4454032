package pipeline

import (
	"context"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

func TestALongCommandAsksAgainForAHostThatItStillWants(t *testing.T) {
	f := newFixture(t, "")
	var mu sync.Mutex
	var told []string
	request := regexp.MustCompile(`reach (\S+)\. .*approvals approve`)
	call := operator
	call.OnHint = func(text string) {
		mu.Lock()
		defer mu.Unlock()
		if found := request.FindStringSubmatch(text); found != nil {
			told = append(told, found[1])
		}
	}
	await := func(want ...string) {
		testenv.Eventually(t, "the requests", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return slices.Equal(told, want)
		})
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() {
		f.pipeline.Run(ctx, call, script("getent hosts once.test; until getent hosts again.test; do sleep 0.05; done"))
	})

	await("once.test", "again.test")
	f.Advance(time.Hour)
	await("once.test", "again.test", "again.test")
	pending, err := f.stores.Approvals.List()
	if err != nil || len(pending) != 1 || pending[0].Needs[0].Name != "again.test" {
		t.Errorf("the requests are %+v, %v", pending, err)
	}
}
