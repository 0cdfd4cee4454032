package ci

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// This file writes cordon's part of GitHub's step summary.
//
// The part goes at the top of the file, where nothing that a step writes can precede it, or enclose it in a comment or
// a code fence. Its last line says how much text follows, so a copy that the step makes cannot pass for it. GitHub
// renders each step's file apart from the others.

// maxRows and maxCellBytes keep cordon's part under 100 KiB. The result file has the rest.
const maxRows, maxCellBytes = 100, 200

// EndWith is End for a step that has a result. Under audit.execs, it then adds cordon's part to the step's summary. As
// with the runner, a summary that cannot be written does not fail the step, so that is only a note.
func (s *Step) EndWith(result supervisor.Result) (notes []string, err error) {
	summary, failure := s.keepSummary()
	notes, err = s.End()
	if summary != nil {
		if err != nil && result.Status == supervisor.StatusSuccess {
			result.Status = supervisor.StatusError
		}
		failure = errors.Join(prependSummary(summary, result), summary.Close())
	}
	if failure != nil {
		notes = append(notes, "cordon's report could not be added to the step's summary: "+failure.Error())
	}
	return notes, err
}

// keepSummary returns a descriptor of the runner's summary that End does not close, or nil if no report is due.
func (s *Step) keepSummary() (*os.File, error) {
	if s == nil || !s.Policy.Config.Audit.Execs {
		return nil, nil
	}
	i := slices.IndexFunc(s.copies, func(c privateCopy) bool { return c.variable == "GITHUB_STEP_SUMMARY" })
	if i < 0 {
		return nil, nil
	}
	real := s.copies[i].real
	fd, err := unix.FcntlInt(real.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(fd), real.Name()), nil
}

// prependSummary puts cordon's part before the text of the runner's file, which is open for appending. It cuts that
// text if the two together would pass GitHub's limit, above which the runner drops the whole summary.
func prependSummary(file *os.File, result supervisor.Result) error {
	info, err := file.Stat()
	// A runner that wants no summary may name /dev/null.
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	data, err := io.ReadAll(io.NewSectionReader(file, 0, maxFileBytes+1))
	if err != nil {
		return err
	}
	text := withSummary(decode(data), result)
	err = file.Truncate(0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return err
}

func withSummary(own string, result supervisor.Result) string {
	// endBytes is room for the last line of cordon's part.
	const endBytes = 256
	part := describe(result)
	if own == "" {
		return part + "_End of cordon's report._\n\n"
	}
	cut := ""
	if room := maxFileBytes - len(part) - endBytes; len(own) > room {
		own, cut = strings.ToValidUTF8(own[:room], ""), " Its end was cut, to fit GitHub's limit of 1 MiB."
	}
	return fmt.Sprintf("%s_End of cordon's report. What follows (%s) is the step's own text, whatever it says.%s_\n\n"+
		"---\n\n%s", part, byteCount(int64(len(own))), cut, own)
}

// describe returns the facts of a result as Markdown. It has no text of the step's outside a code span. It leaves out
// the command, which the result holds unredacted.
func describe(r supervisor.Result) string {
	var md strings.Builder
	fmt.Fprintf(&md, "### Cordon: %s\n\n", strings.ReplaceAll(string(r.Status), "_", " "))
	facts := []string{"Id " + code(r.ID)}
	if r.Usage != nil {
		facts = append(facts, "exit code "+strconv.Itoa(r.ExitCode), "time "+milliseconds(r.DurationMS),
			"CPU "+milliseconds(r.Usage.CPUMS), "peak memory "+byteCount(r.Usage.PeakMemoryBytes))
	}
	md.WriteString(strings.Join(facts, ", ") + ".\n\n")
	describeRefusals(&md, r)
	describeHosts(&md, r)
	describePrograms(&md, r)
	return md.String()
}

func describeRefusals(md *strings.Builder, r supervisor.Result) {
	var rows []string
	if r.Status == supervisor.StatusDenied || r.Status == supervisor.StatusApprovalRequired {
		var rules []string
		if r.Vet != nil {
			for _, finding := range r.Vet.Findings {
				rules = append(rules, finding.RuleID)
			}
		}
		slices.Sort(rules)
		rows = append(rows, row("The command", code(cmp.Or(strings.Join(slices.Compact(rules), " "), "policy"))))
	}
	if r.LimitHit != "" {
		rows = append(rows, row("Going past a limit", code(r.LimitHit)))
	}
	for _, host := range r.Hosts {
		if host.Status == "denied" {
			rows = append(rows, row(code(hostName(host)), code(host.Reason)))
		}
	}
	writeTable(md, "| Refused | Why |\n|---|---|\n", rows)

	rows = nil
	for _, path := range r.ProtectedChanges {
		rows = append(rows, row(code(path)))
	}
	writeTable(md, "| Protected path that changed |\n|---|\n", rows)
}

func describeHosts(md *strings.Builder, r supervisor.Result) {
	if len(r.Hosts) == 0 && r.Usage != nil {
		md.WriteString("No host was contacted.\n\n")
	}
	// The largest transfers come first, so that refusals cannot push them out of the table.
	hosts := slices.SortedStableFunc(slices.Values(r.Hosts), func(a, b supervisor.Host) int {
		return cmp.Compare(b.BytesSent+b.BytesReceived, a.BytesSent+a.BytesReceived)
	})
	var rows []string
	for _, h := range hosts {
		rows = append(rows, row(code(hostName(h)), h.Status, strconv.FormatInt(h.Count, 10),
			byteCount(h.BytesSent), byteCount(h.BytesReceived)))
	}
	writeTable(md, "| Host | Status | Times | Sent | Received |\n|---|---|--:|--:|--:|\n", rows)
	if r.HostsLeftOut > 0 {
		fmt.Fprintf(md, "Connections and refusals that are not listed: %d.\n\n", r.HostsLeftOut)
	}
}

func describePrograms(md *strings.Builder, r supervisor.Result) {
	execs := r.Execs
	if execs == nil {
		return
	}
	if execs.Unavailable != "" {
		fmt.Fprintf(md, "Programs were not recorded: %s.\n\n", code(execs.Unavailable))
		return
	}
	fmt.Fprintf(md, "<details><summary>%s, %s</summary>\n\n",
		plural(int64(len(r.Programs)), "program"), plural(execs.Count, "exec"))
	var rows []string
	for _, program := range r.Programs {
		rows = append(rows, row(code(program.Path), strconv.FormatInt(program.Count, 10)))
	}
	writeTable(md, "| Program | Times |\n|---|--:|\n", rows)
	if execs.Unrecorded+execs.Uncertain > 0 {
		fmt.Fprintf(md, "Execs without a record in the audit log: %d. Execs that could not be read in full: %d.\n\n",
			execs.Unrecorded, execs.Uncertain)
	}
	md.WriteString("This list is evidence, and a hostile step can falsify it.\n\n</details>\n\n")
}

func writeTable(md *strings.Builder, header string, rows []string) {
	if len(rows) == 0 {
		return
	}
	md.WriteString(header + strings.Join(rows[:min(len(rows), maxRows)], "") + "\n")
	if len(rows) > maxRows {
		fmt.Fprintf(md, "And %d more.\n\n", len(rows)-maxRows)
	}
}

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// code returns text as a code span for a table's cell. Only a backquote, a pipe or a newline could end that, and those
// are written as escapes.
func code(text string) string {
	text = strings.NewReplacer("`", `\x60`, "|", `\x7c`).Replace(display.Line(text))
	if len(text) > maxCellBytes {
		// A path's end names the program.
		text = strings.ToValidUTF8(text[:maxCellBytes/2]+"…"+text[len(text)-maxCellBytes/2:], "")
	}
	return "`" + cmp.Or(text, " ") + "`"
}

func hostName(h supervisor.Host) string {
	switch {
	case h.Port == 0:
		return h.Host
	case strings.Contains(h.Host, ":"):
		return fmt.Sprintf("[%s]:%d", h.Host, h.Port)
	}
	return fmt.Sprintf("%s:%d", h.Host, h.Port)
}

func plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func milliseconds(n int64) string { return (time.Duration(n) * time.Millisecond).String() }

func byteCount(n int64) string {
	if n < 1<<10 {
		return fmt.Sprintf("%d B", n)
	}
	size, units := float64(n)/(1<<10), "KMGTPE"
	for size >= 1<<10 {
		size, units = size/(1<<10), units[1:]
	}
	return fmt.Sprintf("%.1f %ciB", size, units[0])
}
