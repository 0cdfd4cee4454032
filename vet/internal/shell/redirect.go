package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// sink is where a redirection sends standard output.
type sink struct {
	file    *Redirect
	process *syntax.ProcSubst
}

// redirected walks a statement's command with its redirections in place.
func (w *walker) redirected(s *syntax.Stmt) {
	if len(s.Redirs) == 0 {
		w.command(s.Cmd)
		return
	}
	in, out, start := w.in, w.out, w.pipeStart
	var target sink
	for _, r := range s.Redirs {
		w.checkDescriptorName(s, r)
		w.redirect(s, r, &target)
	}
	if target != (sink{}) {
		w.out = w.newOutput()
	}
	if s.Cmd == nil && len(s.Redirs) == 1 && s.Redirs[0].Op == syntax.RdrIn {
		// This is $(<file).
		w.out.vary()
		w.write(w.in)
	}
	calls := len(w.script.Calls)
	if w.upstream != nil {
		calls = w.pipeCalls
	}
	w.command(s.Cmd)
	written := w.out
	if !isBareExec(s.Cmd) {
		w.in = in
	}
	w.out, w.pipeStart = out, start
	if target.file != nil && !target.file.Appends {
		target.file.ErasesInput = w.comesFrom(written, target.file) || w.comesFrom(w.upstream, target.file)
		target.file.From = slices.Clip(w.script.Calls[calls:])
		w.proveMade(&Call{Site: target.file.Site}, File, target.file.Target.Text)
	}
	w.drain(target, written)
}

// comesFrom reports whether output is made from the file that it goes to, as in "sort f > f".
func (w *walker) comesFrom(out *output, file *Redirect) bool {
	if out == nil || out.reader == nil || out.reader.Remote != file.Remote || !w.spend(0, judgingCost(out.reader)+len(out.reader.Args)) {
		return false
	}
	written := place.Resolve(file.Dir, file.Target.Text)
	return word.Known(strings.TrimLeft(written, word.Cwd+word.Home)) &&
		slices.ContainsFunc(out.reader.Args, func(v word.Value) bool { return place.Resolve(out.reader.Dir, v.Text) == written })
}

// isBareExec reports whether a command only changes the shell's own descriptors.
func isBareExec(cmd syntax.Command) bool {
	call, ok := cmd.(*syntax.CallExpr)
	return ok && len(call.Args) == 1 && call.Args[0].Lit() == "exec"
}

func (w *walker) drain(target sink, written *output) {
	switch {
	case target.process != nil:
		w.subshell(func() {
			w.in = written.String()
			w.stmts(target.process.Stmts)
		})
	case target.file != nil:
		target.file.Content = written.String()
		if written.varied {
			target.file.Content += word.Unknown
		}
		w.store(target.file.Target, target.file.Content, target.file.Appends, target.file.Span)
	}
}

func (w *walker) redirect(s *syntax.Stmt, r *syntax.Redirect, target *sink) {
	fd := ""
	if r.N != nil {
		fd = r.N.Value
	}
	process, _ := r.Word.Parts[0].(*syntax.ProcSubst)
	switch {
	case r.Op == syntax.Hdoc || r.Op == syntax.DashHdoc:
		w.input(fd, w.heredoc(r))
		return
	case r.Op == syntax.WordHdoc:
		w.input(fd, w.text(r.Word, unquoted)+"\n")
		return
	case process != nil && process.Op == syntax.CmdOut && (fd == "" || fd == "1"):
		*target = sink{process: process}
		return
	}
	for _, name := range w.fields([]*syntax.Word{r.Word}) {
		duplicates := r.Op == syntax.DplIn || r.Op == syntax.DplOut
		if duplicates {
			w.hidden(name.Text, name.Span, "the target of >& holds a substitution, which bash expands twice")
		}
		switch {
		case duplicates && (name.Text == "-" || word.IsDigits(strings.TrimSuffix(name.Text, "-"))):
			if text, known := w.content(name.With("/dev/fd/" + name.Text)); known && (r.Op == syntax.DplIn || fd == "0") {
				w.input(fd, text)
			}
		case process != nil:
			text, _ := w.content(name)
			w.input(fd, text)
		default:
			w.open(s, r, fd, name, target)
		}
	}
}

// open records a redirection to or from a file.
func (w *walker) open(s *syntax.Stmt, r *syntax.Redirect, fd string, name word.Value, target *sink) {
	span := w.spanOf(r)
	if call, ok := s.Cmd.(*syntax.CallExpr); ok {
		span = spanOfBoth(span, w.spanOf(call))
	}
	file := &Redirect{
		Site: w.site(span), Target: name, Writes: r.Op != syntax.RdrIn && r.Op != syntax.DplIn,
		Appends: r.Op == syntax.AppOut || r.Op == syntax.AppAll || r.Op == syntax.RdrInOut,
	}
	file.Made = w.madeSoFar()
	w.script.Redirects = append(w.script.Redirects, file)
	switch {
	case isSocket(name.Text):
		// Descriptors 0 and 1 are often joined afterwards, so either way the peer may be read.
		w.remember("/dev/fd/1", word.Socket, false)
		if r.Op == syntax.RdrIn || r.Op == syntax.RdrInOut {
			w.input(fd, word.Socket)
		}
		if file.Writes {
			*target = sink{file: file}
		}
	case !file.Writes || r.Op == syntax.RdrInOut:
		text, _ := w.content(name)
		w.input(fd, text)
	case fd != "" && fd != "1", name.Text == "/dev/stdout":
	case name.Text == "/dev/null":
		w.out, *target = nil, sink{}
	default:
		*target = sink{file: file}
	}
}

func isSocket(name string) bool {
	return strings.HasPrefix(name, "/dev/tcp/") || strings.HasPrefix(name, "/dev/udp/")
}

func (w *walker) input(fd, text string) {
	if fd == "" || fd == "0" {
		w.in = text
	} else {
		w.remember("/dev/fd/"+fd, text, false)
	}
}

func (w *walker) heredoc(r *syntax.Redirect) string {
	written := w.textOf(r.Word)
	quoted := strings.ContainsAny(written, `'"\`)
	w.checkHeredoc(r, written, quoted)
	if r.Hdoc == nil || !w.spend(0, len(w.textOf(r.Hdoc))) {
		return ""
	}
	body := r.Hdoc.Lit()
	if !quoted {
		body = w.text(r.Hdoc, inHeredoc)
	}
	w.heredocs = append(w.heredocs, w.spanOf(r.Hdoc))
	if r.Op != syntax.DashHdoc {
		return body
	}
	var stripped strings.Builder
	for line := range strings.Lines(body) {
		stripped.WriteString(strings.TrimLeft(line, "\t"))
	}
	return stripped.String()
}
