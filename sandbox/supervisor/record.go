package supervisor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/vet"
)

const (
	// A record holds this many lines from each end of each stream, of this many bytes.
	loggedLines, loggedLineBytes = 20, 400
	// maxCommand cuts only a command that is too long to run. Quoting an argument can make four bytes of one.
	maxCommand = 4 * vet.MaxScriptBytes
	// maxField bounds the texts of a record other than the command.
	maxField = 8 << 10
)

func clip(command string) string { return shorten(command, maxCommand) }

func shorten(text string, size int) string {
	if len(text) <= size {
		return text
	}
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(text[size]); i++ {
		size--
	}
	return fmt.Sprintf("%s[cordon: %d bytes left out]", text[:size], len(text)-size)
}

// legible writes bytes that are not UTF-8 as \xNN. JSON would turn them all into one character.
func legible(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&out, `\x%02x`, text[0])
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// safe redacts before it shortens: half a secret would not be recognised.
func (s *Supervisor) safe(text string, size int) string {
	return legible(shorten(s.redactor.Redact(text), size))
}

func (s *Supervisor) newRecord(c *caller, event audit.Event, status Status, command, dir string) audit.Record {
	return audit.Record{
		Event: event, ID: newID(), User: c.name, Status: string(status), PolicyHash: c.policy.Hash(),
		Command: s.safe(command, maxCommand), Directory: s.safe(dir, maxField),
	}
}

func addReport(record *audit.Record, report vet.Report) {
	record.Verdict = string(report.Verdict)
	for _, finding := range report.Findings {
		if !slices.Contains(record.Rules, finding.RuleID) {
			record.Rules = append(record.Rules, finding.RuleID)
		}
	}
}

func (r *run) record(event audit.Event, status Status) audit.Record {
	record := r.newRecord(r.caller, event, status, r.result.Command, r.result.Cwd)
	record.ID, record.Session = r.result.ID, r.safe(r.request.Session, maxSessionName)
	record.Decision, record.Exempt = string(r.decision.Action), r.decision.Exempt
	addReport(&record, r.decision.Report)
	record.ApprovedBy, record.ApprovalID = r.approval.AnsweredBy, cmp.Or(r.approval.ID, r.result.ApprovalID, strings.Join(r.heldApprovals, ","))
	if r.file != nil {
		record.Tool = string(r.file.Op)
	} else if r.session != nil && r.session.isPreview {
		record.Tool = "preview"
	}
	return record
}

func (r *run) finishRecord() audit.Record {
	result := r.result
	record := r.record(r.lastEvent, result.Status)
	record.JobID, record.ChangesID, record.Changes = result.JobID, result.ChangesID, result.Changes
	record.ExitCode, record.DurationMS, record.LimitHit, record.Usage = &result.ExitCode, result.DurationMS, result.LimitHit, result.Usage
	if result.Error != nil {
		record.Error = r.safe(result.Error.Message, maxField)
	}
	record.Output = append(append([]string{}, r.sample(r.stdout)...), r.sample(r.stderr)...)
	return record
}

func (s *Supervisor) sample(c *capture) []string {
	text, _, _ := c.text()
	if text == "" {
		return nil
	}
	lines := strings.Split(strings.TrimSuffix(s.redactor.Redact(text), "\n"), "\n")
	if len(lines) > 2*loggedLines {
		lines = slices.Replace(lines, loggedLines, len(lines)-loggedLines, "[cordon: lines left out]")
	}
	for i, line := range lines {
		lines[i] = legible(shorten(line, loggedLineBytes))
	}
	return lines
}
