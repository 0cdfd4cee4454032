package netpolicy

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// maxHosts bounds the hosts of each status that a job lists, so that refusals cannot crowd out a transfer.
const maxHosts = 200

// Traffic sums up, for each host, what the gates did while one job ran. Its zero value is empty, and it is safe for
// concurrent use.
type Traffic struct {
	mu    sync.Mutex
	ended hostTable
	// open has the connections that have not been reported yet. One may outlast its job, if only by a round trip.
	open map[connectionKey]egress.Progress
}

type connectionKey struct {
	host  string
	port  uint16
	start time.Time
}

// A hostTable is keyed by a result.Host without its numbers.
type hostTable struct {
	hosts    map[result.Host]result.Host
	byStatus map[string]int
	leftOut  int64
}

func (t *hostTable) add(key result.Host, sent, received int64) {
	if t.hosts == nil {
		t.hosts, t.byStatus = map[result.Host]result.Host{}, map[string]int{}
	}
	host, isKnown := t.hosts[key]
	if !isKnown {
		if t.byStatus[key.Status] == maxHosts {
			t.leftOut++
			return
		}
		t.byStatus[key.Status]++
		host = key
	}
	host.Count++
	host.BytesSent += sent
	host.BytesReceived += received
	t.hosts[key] = host
}

// Opened is egress.Options.Opened.
func (n *Network) Opened(e egress.Event, progress egress.Progress) {
	for _, running := range n.spansAt(e.Start) {
		if running.refusals != nil {
			running.refusals.Traffic.noteOpen(e, progress)
		}
	}
}

func (t *Traffic) noteOpen(e egress.Event, progress egress.Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[connectionKey]egress.Progress{}
	}
	t.open[connectionKey{e.Host, e.Port, e.Start}] = progress
}

func (t *Traffic) add(e egress.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended.leftOut += e.Dropped
	if e.Kind == egress.Connection {
		delete(t.open, connectionKey{e.Host, e.Port, e.Start})
	}
	key := result.Host{Host: e.Host, Port: e.Port, Status: "allowed"}
	switch {
	case e.Kind == egress.Inbound || e.Host == "":
		return
	case e.Refused():
		key.Status, key.Reason = "denied", string(e.Reason)
	case e.Kind == egress.Request || e.Kind == egress.SSHAgent:
		return // Its connection is counted.
	case e.Reason == egress.Failed:
		key.Status = "failed"
	}
	t.ended.add(key, e.Sent, e.Received)
}

// Hosts lists the hosts by name, with what the open connections have carried so far. leftOut counts the connections
// and refusals that the list lacks.
func (t *Traffic) Hosts() (_ []result.Host, leftOut int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	table := hostTable{maps.Clone(t.ended.hosts), maps.Clone(t.ended.byStatus), t.ended.leftOut}
	for key, progress := range t.open {
		sent, received := progress()
		table.add(result.Host{Host: key.host, Port: key.port, Status: "allowed"}, sent, received)
	}
	return slices.SortedFunc(maps.Values(table.hosts), func(a, b result.Host) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port),
			cmp.Compare(a.Status, b.Status), cmp.Compare(a.Reason, b.Reason))
	}), table.leftOut
}
