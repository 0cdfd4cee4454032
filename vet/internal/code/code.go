// Package code finds the plain destructive calls in short programs of other languages.
//
// It is no parser for any of them. One lexer tells code from strings and comments, and
// one evaluator follows string values through variables and the usual path functions.
// That is enough for the one-liners and throw-away scripts that agents write.
package code

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

// Language is a language whose programs can be scanned.
type Language uint8

// The languages.
const (
	Python Language = iota
	JavaScript
	Perl
	Ruby
	PHP
	Lua
	Awk
)

// Kind is what an effect does with its arguments.
type Kind uint8

// The kinds of effect.
const (
	Shell        Kind = iota // runs Args[0] as shell text
	Exec                     // runs Args as a program
	Like                     // does what the command Args would do
	ChangeDir                // moves to Args[0]
	Write                    // overwrites the file Args[0]
	Append                   // appends to the file Args[0]
	Print                    // writes the line Args[0] to standard output
	ForkBomb                 // forks without end
	ReverseShell             // connects a shell to a socket
)

// SQLProgram is the name under which a statement run by a database library is reported.
const SQLProgram = "sql"

// Effect is one thing that a program does. Its arguments may have holes.
type Effect struct {
	Kind       Kind
	Args       []string
	Start, End int // bytes of the program's text
}

// Environment is what a program is started with.
type Environment struct {
	Args  []string
	Home  string
	Stdin string
}

const (
	// maxDepth bounds the nesting of brackets and of eval.
	maxDepth = 64
	// maxItems bounds the lists that are kept.
	maxItems = 256
	// Strings may grow to a budget that is linear in the program's size.
	baseBytes         = 1 << 16
	bytesPerInputByte = 16
)

// Scan returns the effects of a program, and false if it gave up before the end.
func Scan(language Language, text string, env Environment) ([]Effect, bool) {
	s := &scanner{
		language: language, env: env, vars: map[string]value{},
		budget: baseBytes + bytesPerInputByte*len(text),
		// Nothing is lost with a database that lives in memory.
		inMemory: strings.Contains(text, ":memory:"),
	}
	if line, _, _ := strings.Cut(env.Stdin, "\n"); !strings.Contains(line, " ") && line != word.Unknown {
		s.record = line
	}
	s.tokens = lex(language, text)
	s.selective = s.mentions("if unless filter select")
	if language == Python && s.mentions("for") {
		// A comprehension uses its variable before it binds it.
		s.statements("")
		s.pos, s.effects = 0, nil
	}
	s.statements("")
	s.structures(len(text))
	return s.effects, s.budget >= 0
}

func (s *scanner) mentions(names string) bool {
	return slices.ContainsFunc(s.tokens, func(t token) bool { return t.kind == identifier && word.In(t.text, names) })
}

// structures looks for what no single call shows.
func (s *scanner) structures(size int) {
	namesShell := func(t token) bool {
		return t.kind == quoted && word.Like(t.text, "/bin/sh* /bin/bash* sh bash") || strings.Contains(t.text, "sh -i")
	}
	connects := s.mentions("connect create_connection createConnection fsockopen TCPSocket INET")
	if connects && s.mentions("socket Socket net fsockopen TCPSocket") &&
		(s.mentions("dup2") || slices.ContainsFunc(s.tokens, namesShell)) {
		s.effects = append(s.effects, Effect{Kind: ReverseShell, End: size})
	}
	// Promises and callbacks hand a download on in ways that the evaluator does not follow.
	if s.language == JavaScript && s.mentions("eval") && s.mentions("fetch get") && slices.ContainsFunc(s.tokens, isAddress) {
		s.effects = append(s.effects, Effect{Kind: Like, Args: []string{word.Fetched}, End: size})
	}
	if s.mentions("fork") && s.loopsForever() && !s.mentions("wait waitpid break last exit _exit sleep accept") {
		s.effects = append(s.effects, Effect{Kind: ForkBomb, End: size})
	}
}

func (s *scanner) loopsForever() bool {
	for i, t := range s.tokens {
		next := s.at(i + 1)
		if next.text == "(" {
			next = s.at(i + 2)
		}
		if t.kind == identifier && (t.text == "loop" || t.text == "while" && word.In(next.text, "True true 1 fork")) {
			return true
		}
	}
	return false
}

func isAddress(t token) bool { return t.kind == quoted && word.Like(t.text, "http://* https://*") }
