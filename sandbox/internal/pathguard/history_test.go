package pathguard

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/store"
)

func TestAJobCannotUnmaskAFileForTheNextSession(t *testing.T) {
	const repo = "git init -q --template=; "
	for name, row := range map[string]struct{ before, job, mask string }{
		"by naming it in the index": {
			repo + "put .env",
			"git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.env", "m:.env",
		},
		"by crowding the scan": {"put z/z/.env", "mkdir {1..600}", "m:z/z/.env"},
	} {
		w := start(t, row.before)
		w.job(row.job)
		w.newSession()
		if got := w.restricted("."); !strings.Contains(got, row.mask) {
			t.Errorf("%s: %q", name, got)
		}
		check(t, os.RemoveAll(w.dir+"/state"))
		w.newSession()
		if got := w.restricted("."); strings.Contains(got, row.mask) {
			t.Errorf("%s: it is masked without the history too: %q", name, got)
		}
	}
}

func TestAFileThatWasMaskedIsUnmaskedOnceCommitted(t *testing.T) {
	w := start(t, "git init -q --template=; put .env")
	w.sh("git add .env")
	w.equal("in the same session", w.restricted("."), "m:.env p:.git/config")
	w.newSession()
	w.equal("in the next", w.restricted("."), "p:.git/config")
}

func TestTheHistoryFindsMasksBehindAClosedDirectory(t *testing.T) {
	dropRoot(t)
	w := start(t, "put a/.env.local real; ln -s ../real a/.env")
	w.job("chmod 0 a")
	w.newSession()
	w.equal("restrictions", w.restricted("."), "l:a/.env m:a/.env.local m:real")
}

func TestNewMasksDoNotPushOutOldOnes(t *testing.T) {
	w := start(t, "put .env.old .env.gone")
	w.job(fmt.Sprintf("rm .env.gone; touch .env.{1..%d}", maxRecorded+10))
	stored, err := w.history.read(w.host, w.work)
	check(t, err)
	if len(stored.Masked) != maxRecorded || stored.Masked[0] != w.work+"/.env.old" {
		t.Errorf("%d paths, from %s", len(stored.Masked), stored.Masked[0])
	}
}

func TestTheReleasedFormatOfTheHistory(t *testing.T) {
	w := start(t, "put a/real; ln -s real a/.env")
	data, err := os.ReadFile(w.history.fileOf(w.work))
	check(t, err)
	w.equal("the record", strings.ReplaceAll(strings.TrimSpace(string(data)), w.work, ""),
		`{"version":1,"record":{"sites":["/a"],"masked":["/a/real"],"names":{"/a/real":"/a/.env"}}}`)
}

func TestACorruptHistoryIsNamedAndLeftAlone(t *testing.T) {
	w := start(t, "put .env")
	file := w.history.fileOf(w.work)
	check(t, os.WriteFile(file, []byte("{"), 0o600))
	w.sh("put .env.new")
	_, _, writeErr := w.Refresh(w.work)
	w.newTracker()
	for _, err := range []error{writeErr, w.Add(w.root())} {
		if !errors.Is(err, store.ErrCorrupt) || !strings.Contains(err.Error(), file) ||
			!strings.Contains(err.Error(), "delete") {
			t.Errorf("got %v", err)
		}
	}
	check(t, os.Remove(file))
	check(t, w.Add(w.root()))
	w.equal("after the file was deleted", w.restricted("."), "m:.env m:.env.new")
}

func TestNoJobRunsUntilItsMasksAreInTheHistory(t *testing.T) {
	w := start(t, "")
	w.sh("put .env")
	repair := w.failOn("update", ".json", unix.ENOSPC)
	for range 2 {
		if _, _, err := w.Refresh(w.work); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("got %v", err)
		}
	}
	repair()
	w.equal("restrictions", w.restricted("."), "m:.env")
	w.sh("grep -q /.env " + w.history.fileOf(w.work))
}
