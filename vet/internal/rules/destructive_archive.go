package rules

import (
	"cmp"
	"slices"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

func (k *checker) tarOptions() opt.Parsed {
	args := k.Args
	if len(args) > 0 && !opt.IsOption(args[0].Text) {
		// The first bundle of letters needs no dash.
		args = slices.Concat([]word.Value{args[0].With("-" + args[0].Text)}, args[1:])
	}
	return opt.GNU(args, "-f -C -T -X -I --file --directory --exclude")
}

// checkTar judges where an archive is unpacked, and the files that packing takes away or replaces.
func (k *checker) checkTar() {
	parsed := k.tarOptions()
	if archive, _ := parsed.Value("-f --file"); parsed.Has("-c --create") {
		k.checkMisplacedOutput(archive)
	}
	switch {
	case parsed.Has("-x --extract") && !parsed.Has("-O -k --to-stdout --keep-old-files --skip-old-files"):
		k.checkUnpacking(parsed.Text("-C --directory"))
	case parsed.Has("--remove-files"):
		archive, _ := parsed.Value("-f --file")
		k.checkMove(parsed.Operands, archive)
	}
}

func (k *checker) checkZip() {
	parsed := opt.Spec{Valued: "-d -x -P"}.Parse(k.Args)
	switch {
	case k.Program == "unzip":
		// Without -o, it asks before it replaces a file.
		if parsed.Has("-o") {
			k.checkUnpacking(parsed.Text("-d"))
		}
	case parsed.Has("-m --move") && len(parsed.Operands) > 1:
		k.checkMove(parsed.Operands[1:], parsed.Operands[0])
	}
}

// checkUnpacking reports an archive that may replace any of the system's own files.
func (k *checker) checkUnpacking(dir string) {
	t := k.classify(word.Value{Text: cmp.Or(dir, ".")})
	k.hit(when(t.Zone == place.System && word.In(t.Path, "/ /etc /boot /bin /sbin /lib"), &overwriteSystem))
}
