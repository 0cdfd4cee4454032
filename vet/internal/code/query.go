package code

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

// Loss is a way in which a query destroys data.
type Loss uint8

// The losses.
const (
	DropsDatabase Loss = iota + 1
	DropsTable
	Truncates
	ChangesAllRows
)

// ScanSQL returns what the statements of text destroy. Strings and comments do not count,
// nor does a transaction that is rolled back. undoesDrops says that the server can roll back
// a DROP or a TRUNCATE too; MySQL commits those at once.
func ScanSQL(text string, undoesDrops bool) []Loss {
	if runsStrings(strings.ToUpper(text)) {
		text = strings.ReplaceAll(text, "'", ";_ ( ")
	}
	losses := scanStatements(text, undoesDrops)
	if len(losses) == 0 && strings.Contains(text, `\'`) {
		// To MySQL, and not to the others, that quote is part of a string.
		losses = scanStatements(strings.NewReplacer(`\\`, "", `\'`, "").Replace(text), undoesDrops)
	}
	return losses
}

// runsStrings reports whether SQL builds statements in strings and then runs them.
func runsStrings(upper string) bool {
	markers := []string{"EXECUTE '", "EXECUTE FORMAT", "EXECUTE IMMEDIATE", `\GEXEC`, "SP_MSFOREACH"}
	return slices.ContainsFunc(markers, func(marker string) bool { return strings.Contains(upper, marker) })
}

func scanStatements(text string, undoesDrops bool) []Loss {
	var losses []Loss
	begun := -1
	created := map[string]bool{}
	for _, words := range sqlStatements(text) {
		// Nothing is lost with a table that the same text made.
		if name := tableName(words); words[0] == "CREATE" && !slices.Contains(words, "EXISTS") {
			created[name] = name != ""
		} else if created[name] && !slices.Contains(words, ",") {
			continue
		}
		switch words[0] {
		case "BEGIN", "START":
			begun = len(losses)
		case "COMMIT", "END":
			begun = -1
		case "ROLLBACK":
			if begun >= 0 && len(words) == 1 {
				kept := slices.DeleteFunc(losses[begun:], func(l Loss) bool { return undoesDrops || l == ChangesAllRows })
				losses, begun = losses[:begun+len(kept)], -1
			}
		}
		if loss := statementLoss(words); loss != 0 {
			losses = append(losses, loss)
		}
	}
	return losses
}

// tableName returns the unquoted, unqualified name after TABLE or DELETE FROM, if there is one.
func tableName(words []string) string {
	i := slices.Index(words, "TABLE") + 1
	if len(words) > 1 && words[0] == "DELETE" && words[1] == "FROM" {
		i = 2
	}
	if i == 0 || i == len(words) || word.In(words[i], `' "`) || i+1 < len(words) && words[i+1] == "." {
		return ""
	}
	return words[i]
}

// keepsColumnData is what ALTER TABLE can drop besides a column.
const keepsColumnData = "CONSTRAINT INDEX KEY PRIMARY FOREIGN CHECK DEFAULT NOT IDENTITY EXPRESSION"

func statementLoss(words []string) Loss {
	if word.In(words[0], "GRANT REVOKE SHOW HELP CREATE") || words[0] == "EXPLAIN" && !slices.Contains(words, "ANALYZE") {
		return 0
	}
	for i := range len(words) - 1 {
		verb, object := words[i], words[i+1]
		starts := i == 0 || word.In(words[i-1], "BEGIN THEN ELSE LOOP GO ANALYZE ( )")
		switch {
		case verb == "DROP" && word.In(object, "DATABASE SCHEMA KEYSPACE OWNED TABLESPACE"):
			return DropsDatabase
		case verb == "DROP" && word.In(object, "TABLE TABLES COLUMN PARTITION MEASUREMENT"):
			return DropsTable
		case verb == "DROP" && words[0] == "ALTER" && words[1] == "TABLE" && !word.In(object, keepsColumnData):
			return DropsTable
		case verb == "TRUNCATE" && (starts && object != "(" || object == "TABLE"):
			return Truncates
		case verb == "DELETE" && (object == "FROM" || i == 0 && len(words) == 2 || i == 0 && words[2] == "FROM"),
			verb == "DELETE" && words[0] == "MATCH" && !slices.Contains(words, "{") && !slices.Contains(words, "WHERE"),
			verb == "UPDATE" && starts && slices.Contains(words[i:min(i+8, len(words))], "SET"):
			if takesAllRows(words[i:]) {
				return ChangesAllRows
			}
			return 0
		}
	}
	return 0
}

func takesAllRows(words []string) bool {
	where, depth := -1, 0
	for i := 0; i < len(words) && where < 0 && depth >= 0; i++ {
		switch words[i] {
		case "(":
			depth++
		case ")":
			depth--
		case "WHERE":
			// The condition of a subquery limits only that.
			if depth == 0 {
				where = i
			}
		}
	}
	if where < 0 {
		// Unknown text at the end may be the condition.
		return !slices.Contains(words, "LIMIT") && (len(words) <= 3 || word.Known(words[len(words)-1]))
	}
	return isAlwaysTrue(words[where+1:])
}

func isAlwaysTrue(condition []string) bool {
	// Quoted names and holes are spelled alike, whatever they hold. Comparing two strings selects every row or none.
	if len(condition) == 3 && condition[1] == "=" && condition[0] == condition[2] {
		return condition[0] != `"` && word.Known(condition[0])
	}
	text := strings.Join(condition, "")
	return word.Like(text, "1 TRUE ID>0 ID>=0 IDISNOTNULL *OR1=1 *ORTRUE")
}

// sqlStatements splits text into statements of upper-case words and single marks.
func sqlStatements(text string) [][]string {
	var statements [][]string
	var words []string
	for text != "" {
		size, next := sqlToken(text)
		text = text[size:]
		if next != "" && next != ";" {
			words = append(words, next)
		}
		if (next == ";" || text == "") && len(words) > 0 {
			statements, words = append(statements, words), nil
		}
	}
	return statements
}

// sqlToken returns the size of the first token, and its spelling unless it is to be ignored.
func sqlToken(text string) (size int, spelling string) {
	through := func(from int, closer string) int {
		if i := strings.Index(text[from:], closer); i >= 0 {
			return from + i + len(closer)
		}
		return len(text)
	}
	switch c := text[0]; {
	case c <= ' ':
		return 1, ""
	case strings.HasPrefix(text, "/*!"):
		// MySQL runs what is in such a comment.
		return len(text) - len(strings.TrimLeft(text[3:], "0123456789")), ""
	case strings.HasPrefix(text, "/*"):
		return through(2, "*/"), ""
	case strings.HasPrefix(text, "--"), strings.HasPrefix(text, "# "):
		return through(2, "\n"), ""
	case c == '\\':
		// This is a client's own command, which ends with its line.
		return through(1, "\n"), ";"
	case c == '\'':
		return through(1, "'"), "'"
	case c == '"' || c == '`':
		return through(1, text[:1]), `"`
	case isWordByte(c):
		for size < len(text) && isWordByte(text[size]) {
			size++
		}
		return size, strings.ToUpper(text[:size])
	}
	return 1, text[:1]
}

// ScanMongo returns what a script for the MongoDB shell destroys.
func ScanMongo(text string) []Loss {
	var losses []Loss
	s := scanner{tokens: lex(JavaScript, text)}
	for i, t := range s.tokens {
		if t.kind != identifier {
			continue
		}
		called := s.at(i+1).text == "("
		noFilter := s.at(i+2).text == ")" || s.at(i+2).text == "{" && s.at(i+3).text == "}"
		switch {
		case t.text == "dropDatabase":
			losses = append(losses, DropsDatabase)
		case t.text == "drop" && called:
			losses = append(losses, DropsTable)
		case word.In(t.text, "deleteMany remove updateMany") && called && noFilter:
			losses = append(losses, ChangesAllRows)
		}
	}
	return losses
}
