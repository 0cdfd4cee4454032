package recorder_test

import (
	"os"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

func TestTextIsRedactedBeforeItIsCut(t *testing.T) {
	env := testenv.New(t, "")
	const secret = "correct-horse-battery-staple"
	rec := recorder.New(env.Policy.Config, []string{secret}, env.Logger)
	if got := rec.Text("\xff "+secret, 15); strings.Contains(got, secret[:7]) || !strings.HasPrefix(got, `\xff `) {
		t.Errorf("got %q", got)
	}
	sample := rec.Sample("first\n" + strings.Repeat(secret+"\n", 100) + "last\n")
	if len(sample) != 41 || sample[0] != "first" || sample[40] != "last" || strings.Contains(sample[1], secret) {
		t.Errorf("got %q", sample)
	}
}

func TestAFailureToRecordIsReturnedOrLogged(t *testing.T) {
	env := testenv.New(t, "")
	testenv.Check(t, os.MkdirAll(env.State(audit.FileName), 0o700))
	if err := env.Recorder.Append(t.Context(), audit.Record{Event: audit.Vet}); !failure.Is(err, failure.Audit) {
		t.Errorf("Append: %v", err)
	}
	env.Recorder.AppendOrLog(t.Context(), audit.Record{Event: audit.Vet})
	if !strings.Contains(env.Logged(), audit.FileName) {
		t.Errorf("the log has %q", env.Logged())
	}
}

func TestWithTheLogOffOnlyTheSwitchIsRecorded(t *testing.T) {
	env := testenv.New(t, "audit: {enabled: false}")
	testenv.Check(t, env.Recorder.Append(t.Context(), audit.Record{Event: audit.Vet}))
	testenv.Check(t, env.Recorder.AppendSwitch(false))
	if vets, switches := env.Records(audit.Vet), env.Records(audit.Config); len(vets) != 0 || len(switches) != 1 {
		t.Errorf("got %v and %v", vets, switches)
	}
}
