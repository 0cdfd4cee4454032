package code

import (
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

// value is what an expression is known to be.
type value struct {
	text   string   // as a string or a path, with holes
	items  []string // when it is a list
	name   string   // the last name of what it was reached by: "os" in os.remove
	isFile bool     // it is the contents of the file at text
}

// unknown is a value that is not known but not empty: unlike the shell, these languages fail on an unset name.
var unknown = value{text: word.NonEmpty}

// regexpName marks a regular expression, whose exec runs nothing.
const regexpName = "RegExp"

// texts returns a list's items, or the value itself.
func (v value) texts() []string {
	if v.items != nil {
		return v.items
	}
	return []string{v.text}
}

type scanner struct {
	language Language
	env      Environment
	tokens   []token
	pos      int
	vars     map[string]value
	effects  []Effect
	depth    int
	budget   int

	record    string // awk's first line of input, if that is one word
	inMemory  bool   // its database is not kept
	selective bool   // it has conditions, which may pick among files
}

func (s *scanner) at(i int) token {
	if i < 0 || i >= len(s.tokens) {
		return token{}
	}
	return s.tokens[i]
}

// sees reports whether the next token is one of the listed marks.
func (s *scanner) sees(marks string) bool {
	t := s.at(s.pos)
	return t.kind == punctuation && word.In(t.text, marks)
}

func (s *scanner) accept(marks string) bool {
	seen := s.sees(marks)
	if seen {
		s.pos++
	}
	return seen
}

// concat joins strings within the budget.
func (s *scanner) concat(parts ...string) string {
	for _, part := range parts {
		s.budget -= len(part)
	}
	if s.budget < 0 {
		return word.NonEmpty
	}
	return strings.Join(parts, "")
}

// statements reads up to one of the given marks, and returns the value if that was one expression.
func (s *scanner) statements(stops string) value {
	result, count := unknown, 0
	for s.pos < len(s.tokens) && !s.sees(stops) {
		if s.budget < 0 {
			s.pos = len(s.tokens)
			break
		}
		if s.accept("\n") {
			continue
		}
		result = s.statement()
		count++
	}
	if count != 1 {
		return value{text: word.NonEmpty + word.Taints(result.text)}
	}
	return result
}

func (s *scanner) statement() value {
	t, next := s.at(s.pos), s.at(s.pos+1)
	if t.kind != identifier {
		return s.expression()
	}
	switch {
	case next.kind == punctuation && next.text == "=", next.kind == identifier && word.In(next.text, "in of") && s.inForHeader():
		s.pos += 2
		v := s.expression()
		s.vars[t.text] = v
		return v
	case t.text == "for" && s.language == Python && s.at(s.pos+2).text == ",":
		return s.unpack()
	case word.In(t.text, "def function sub"):
		// The name that follows is being defined, not called.
		s.pos += 2
		return unknown
	case t.text == "print" && s.language == Awk && next.kind == quoted:
		start := s.pos
		s.pos++
		s.report(Print, start, s.expression().text)
		return unknown
	case word.In(t.text, "await new return"):
		s.pos++
	}
	v := s.expression()
	if as := s.at(s.pos); as.kind == identifier && as.text == "as" {
		s.vars[s.at(s.pos+1).text] = v
	}
	return v
}

// unpack reads "for a, b in x", and gives each name its part of what os.walk yields.
func (s *scanner) unpack() value {
	var names []string
	for s.pos++; s.at(s.pos).kind == identifier && s.at(s.pos).text != "in"; s.accept(",") {
		names = append(names, s.at(s.pos).text)
		s.pos++
	}
	s.pos++
	v := s.expression()
	for i, name := range names {
		s.vars[name] = unknown
		if v.name == "walk" && i < len(v.items) {
			s.vars[name] = value{text: v.items[i]}
		}
	}
	return unknown
}

func (s *scanner) inForHeader() bool { return word.In(s.at(s.pos-1).text, "for const let var") }

// expression reads operands that are joined into one string or path.
func (s *scanner) expression() value {
	start := s.pos
	v := s.operand()
	for {
		switch next := s.at(s.pos); {
		case s.accept("+ .."), (s.language == Perl || s.language == PHP) && s.accept("."),
			s.language == Awk && s.pos > start && s.at(s.pos-1).kind != punctuation && next.kind != punctuation &&
				next.kind != end && !word.In(s.at(s.pos-1).text, "print printf"):
			v = value{text: s.concat(v.text, s.operand().text)}
		case s.language == Python && s.accept("/"):
			v = value{text: s.joinPath(v.text, s.operand().text)}
		case s.language == Python && s.accept("%"):
			v = value{text: s.fill(v.text, "%s", s.operand().texts())}
		case s.language == Awk && s.sees("| > >>"):
			s.awkRedirect(v, start)
		default:
			return v
		}
	}
}

func (s *scanner) awkRedirect(left value, start int) {
	operator := s.at(s.pos).text
	s.pos++
	switch right := s.at(s.pos); {
	case operator == "|" && right.text == "getline":
		s.shell(left.text, start)
	case right.kind != quoted:
	case operator == "|" && word.Like(right.text, "sh bash */sh */bash"):
		s.shell(left.text, start)
	case operator == "|":
		s.shell(right.text, start)
	case operator == ">" && s.inPrint(start):
		s.report(Write, start, right.text)
	}
}

// inPrint tells awk's redirection from its comparison, by the statement that it stands in.
func (s *scanner) inPrint(start int) bool {
	for i := start; i >= max(0, start-maxDepth); i-- {
		if t := s.at(i); t.kind != quoted && word.In(t.text, "print printf ; { } if while") {
			return strings.HasPrefix(t.text, "print")
		}
	}
	return false
}

func (s *scanner) operand() value {
	if s.depth >= maxDepth {
		s.pos++
		return unknown
	}
	s.depth++
	defer func() { s.depth-- }()
	start := s.pos
	t := s.at(start)
	s.pos++
	switch {
	case t.kind == identifier:
		return s.suffixes(s.named(value{}, t.text, start), start)
	case t.kind == quoted:
		return s.suffixes(value{text: s.stringValue(t)}, start)
	case t.kind == command:
		s.shell(s.stringValue(t), start)
	case t.kind == pattern:
		return s.suffixes(value{text: word.NonEmpty, name: regexpName}, start)
	case t.kind != punctuation:
		return s.suffixes(unknown, start)
	case t.text == "(" || t.text == "[":
		return s.suffixes(listOf(s.arguments(), t.text == "("), start)
	case t.text == "{":
		s.statements("}")
		s.pos++
	case t.text == "<" && s.language == Perl:
		return s.perlGlob()
	}
	return unknown
}

// perlGlob reads the rest of <*.txt>.
func (s *scanner) perlGlob() value {
	text := ""
	for i := s.pos; i < s.pos+maxDepth && s.at(i).kind != end; i++ {
		if s.at(i).text == ">" && word.IsPattern(text) {
			s.pos = i + 1
			return value{text: text}
		}
		text = s.concat(text, s.at(i).text)
	}
	return unknown
}

func listOf(args []value, parenthesized bool) value {
	if parenthesized && len(args) == 1 {
		return args[0]
	}
	return value{text: word.NonEmpty, items: flatten(args)}
}

func flatten(args []value) []string {
	texts := make([]string, 0, len(args))
	for _, arg := range args {
		items := arg.texts()
		texts = append(texts, items[:min(len(items), maxItems-len(texts))]...)
	}
	return texts
}

// arguments reads what follows an opening bracket, up to its partner.
func (s *scanner) arguments() []value {
	var args []value
	for s.pos < len(s.tokens) && !s.accept(") ]") {
		keyword := ""
		if s.at(s.pos).kind == identifier && s.at(s.pos+1).text == "=" && s.language == Python {
			keyword = s.at(s.pos).text
			s.pos += 2
		}
		args = append(args, s.statements(", ) ]"))
		if last := len(args) - 1; word.In(keyword, "path file args cmd command") {
			args[0], args[last] = args[last], args[0]
		}
		s.accept(",")
	}
	return args
}

// suffixes reads the members, calls and subscripts after a value.
func (s *scanner) suffixes(v value, start int) value {
	selectors := ". :: ->"
	if s.language == Perl || s.language == PHP {
		selectors = ":: ->"
	}
	for {
		switch {
		case s.sees(selectors) && s.at(s.pos+1).kind == identifier:
			s.pos += 2
			v = s.named(v, s.at(s.pos-1).text, start)
		case v.name != "" && s.accept("("):
			// The function is the result of another, such as getattr.
			open := s.pos
			v = s.call(call{name: v.name, args: s.arguments(), start: start, open: open})
		case s.accept("["):
			v = s.subscript(v, s.at(s.pos).text, s.arguments())
		case v.name == "$ENV" && s.accept("{"):
			v = s.variable(s.at(s.pos).text)
			s.pos += 2
		default:
			return v
		}
	}
}

// named evaluates a name, alone or as a member of receiver, with its arguments if it is called.
func (s *scanner) named(receiver value, name string, start int) value {
	if word.In(name, "forEach each map") {
		s.bindParameter(receiver)
	}
	if s.accept("(") {
		if alias := s.vars[name]; alias.name != "" && receiver.text == "" {
			name = alias.name
		}
		open := s.pos
		args := s.arguments()
		return s.call(call{receiver: receiver, name: name, args: args, start: start, open: open})
	}
	if v, ok := s.vars[name]; ok && receiver.text == "" {
		s.budget -= len(v.text)/maxDepth + len(v.items)
		return v
	}
	if s.language != Perl && s.language != Ruby {
		return s.member(receiver, name)
	}
	// These languages call without parentheses.
	c := call{receiver: receiver, name: name, start: start, open: s.pos}
	if !word.In(name, bareCalls) {
		return s.call(c)
	}
	for next := s.at(s.pos); next.kind == quoted || next.kind == identifier || s.sees("<"); next = s.at(s.pos) {
		c.args = append(c.args, s.expression())
		if !s.accept(",") {
			break
		}
	}
	return s.call(c)
}

// bindParameter gives the parameter of the block that follows each element of a collection.
func (s *scanner) bindParameter(collection value) {
	for i := s.pos; i < s.pos+3; i++ {
		if t := s.at(i); t.kind == identifier && !word.In(t.text, "do function") {
			s.vars[t.text] = collection
			return
		}
	}
}

// stringValue decodes a literal, and fills in the variables that it names.
func (s *scanner) stringValue(t token) string {
	text := t.text
	if !t.raw {
		text = word.Unescape(text)
	}
	if !t.fills {
		return text
	}
	var parts []string
	for {
		before, expression, after := s.cutInterpolation(text)
		parts = append(parts, before)
		if expression == "" {
			return s.concat(parts...)
		}
		parts, text = append(parts, s.evaluate(expression).text), after
	}
}

func (s *scanner) cutInterpolation(text string) (before, expression, after string) {
	opener := "{"
	switch s.language {
	case JavaScript:
		opener = "${"
	case Ruby:
		opener = "#{"
	case Perl, PHP:
		start := strings.IndexByte(text, '$')
		if start < 0 {
			return text, "", ""
		}
		stop := start + 1
		for stop < len(text) && (isWordByte(text[stop]) || text[stop] == '{' || text[stop] == '}') {
			stop++
		}
		return text[:start], text[start:stop], text[stop:]
	case Python, Lua, Awk:
	}
	before, rest, _ := strings.Cut(text, opener)
	expression, after, _ = strings.Cut(rest, "}")
	return before, expression, after
}

// evaluate runs nested text with the same variables. Its effects are placed at the last token read.
func (s *scanner) evaluate(text string) value {
	if s.budget -= len(text); s.depth >= maxDepth || s.budget < 0 {
		return unknown
	}
	tokens, pos, effects := s.tokens, s.pos, len(s.effects)
	s.tokens, s.pos = lex(s.language, text), 0
	s.depth++
	v := s.statements("")
	s.depth--
	s.tokens, s.pos = tokens, pos
	for i := effects; i < len(s.effects); i++ {
		s.effects[i].Start, s.effects[i].End = s.at(pos-1).start, s.at(pos-1).end
	}
	return v
}

// fill replaces the markers of a format with arguments in turn.
func (s *scanner) fill(format, marker string, args []string) string {
	var parts []string
	for _, arg := range args {
		before, after, found := strings.Cut(format, marker)
		if !found {
			break
		}
		parts, format = append(parts, before, arg), after
	}
	return s.concat(append(parts, format)...)
}
