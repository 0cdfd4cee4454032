package shell

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

// items splits input into lines, or into words. Past limit, the rest is one unknown item.
func items(input string, byWord bool, limit int) []word.Value {
	pieces := strings.SplitSeq(input, "\n")
	if byWord {
		pieces = strings.FieldsSeq(input)
	}
	var values []word.Value
	for piece := range pieces {
		if len(values) == limit {
			return append(values, word.Value{Text: word.Unknown})
		}
		if byWord {
			piece = strings.Trim(piece, `"'`)
		}
		if piece != "" {
			// A pattern here stands for the names that an earlier command printed.
			values = append(values, word.Value{Text: piece, Glob: word.IsPattern(piece)})
		}
	}
	if len(values) == 0 {
		return scalar(word.Unknown)
	}
	return values
}

// feed runs body, whose commands get their operands from feeder.
func (w *walker) feed(feeder Feeder, body func()) {
	w.nested(func() {
		w.feeder, w.in = feeder, ""
		w.subshell(body)
	})
}

// runEach runs a command once for each value, which takes the place of the marker.
func (w *walker) runEach(c *Call, template []word.Value, marker string, values []word.Value) {
	for _, value := range values {
		words := slices.Clone(template)
		for i, v := range words {
			count := strings.Count(v.Text, marker)
			if !w.spend(0, fieldCost+len(v.Text)+count*len(value.Text)) {
				return
			}
			if count > 0 {
				text := strings.ReplaceAll(v.Text, marker, value.Text)
				words[i] = word.Value{Text: text, Glob: v.Glob || value.Glob, Source: v.Source, Span: v.Span}
			}
		}
		if len(words) > 0 && w.feeder == FindExec {
			// The finding belongs to the whole find command, which picks the files.
			words[0].Span = c.Span
		}
		w.run(words, byExec)
	}
}

func (w *walker) xargs(c *Call) {
	parsed := opt.Spec{
		Valued: "-a -d -E -I -J -L -n -P -R -s -S --arg-file --delimiter --max-args --max-procs --max-chars " +
			"--process-slot-var",
		Attached: "-i -e -l", Abbrev: true, Stop: true,
	}.Parse(c.Args)
	if len(parsed.Operands) == 0 {
		w.write(w.in)
		return
	}
	input := w.in
	if file, ok := parsed.Value("-a --arg-file"); ok {
		input, _ = w.content(file)
	}
	marker, replaces := parsed.Value("-I -J -i --replace")
	values := items(input, !replaces && !parsed.Has("-0 -d --null --delimiter"), maxBraceWords)
	for i := range values {
		values[i].Span = c.Span
	}
	w.feed(Xargs, func() {
		if replaces {
			w.runEach(c, parsed.Operands, cmp.Or(marker.Text, "{}"), values)
		} else {
			w.run(slices.Concat(parsed.Operands, values), byExec)
		}
	})
}

const parallelValued = "-j -P -n -N -L -S -a -I -d -C -E -s -J --jobs --max-procs --max-args --max-replace-args " +
	"--max-chars --sshlogin --sshloginfile --slf --ssh --sshdelay --joblog --jl --halt --halt-on-error --delay " +
	"--timeout " +
	"--arg-file --arg-sep --arg-file-sep --delimiter --colsep --col-sep --header --results --result --res --retries " +
	"--tmpdir --tempdir --workdir --work-dir --wd --env --load --memfree --memsuspend --nice --block --block-size " +
	"--recstart --recend --tagstring --tag-string --ctagstring --basefile --bf --return --trc --transferfile --tf " +
	"--profile --limit --rpl --trim --filter --termseq --term-seq --id --semaphorename --semaphoretimeout --st " +
	"--compress-program --total-jobs --shard --bin --group-by --template --process-slot-var"

// parallelMarkers puts "$1" for each replacement string that stands for the value, or for the most part of it.
var parallelMarkers = strings.NewReplacer(
	"{}", `"$1"`, "{1}", `"$1"`, "{2}", `"$1"`, "{3}", `"$1"`, "{.}", `"${1%.*}"`, "{1.}", `"${1%.*}"`,
	"{/}", `"${1##*/}"`, "{/.}", `"${1##*/}"`, "{//}", `"$(dirname "$1")"`, "{#}", "$$", "{%}", "$$",
)

// parallel follows GNU parallel, which hands its command to a shell.
func (w *walker) parallel(c *Call) {
	parsed := parseBeforeCommand(opt.Spec{Valued: parallelValued, Attached: "-i -l -e", Stop: true}, c.Args)
	if parsed.Has("--dry-run --dryrun --help --version") {
		return
	}
	template, values := w.parallelValues(parsed)
	if parsed.Has("-q --quote") {
		template = mapValues(template, func(text string) string {
			return strings.ReplaceAll(word.Quote(text, false), "{}", "'{}'")
		})
	}
	command := word.Join(template)
	if marker := parsed.Text("-I -i --replace"); marker != "" {
		command = strings.ReplaceAll(command, marker, "{}")
	}
	script := parallelMarkers.Replace(command)
	if script == command && c.Program != "sem" && !parsed.Has("--pipe --semaphore") && parsed.Text("-N") != "0" {
		script += ` "$1"`
	}
	w.feed(Xargs, func() {
		for _, value := range values {
			if !w.spend(1, len(script)) {
				return
			}
			if command == "" {
				w.shell(source{text: value.Text, origin: c.Span}, nil)
			} else {
				w.shell(source{text: script, origin: c.Span}, list{value})
			}
		}
	})
}

// parallelValues divides the operands of parallel into its command, and the values that it runs the command on.
func (w *walker) parallelValues(parsed opt.Parsed) (template, values list) {
	separator, section := cmp.Or(parsed.Text("--arg-sep"), ":::"), ""
	files := parsed.Values("-a --arg-file")
	for _, operand := range parsed.Operands {
		switch text := strings.TrimSuffix(operand.Text, "+"); {
		case text == separator || text == "::::":
			section = text
		case section == "":
			template = append(template, operand)
		case section == "::::":
			files = append(files, operand)
		default:
			values = append(values, operand)
		}
	}
	for _, file := range files {
		text, _ := w.content(file)
		values = append(values, items(text, false, maxBraceWords)...)
	}
	if len(values) == 0 {
		values = items(w.in, false, maxBraceWords)
	}
	return template, values
}
