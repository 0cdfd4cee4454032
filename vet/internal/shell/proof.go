package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// This file follows what a command's exit status proves: that a branch is new, or that a download has the right
// checksum. A proof holds only for the commands that would not run on the other status. It is kept in the variable
// table, so that it ends with its branch.

// A proof is a fact that holds if the command just walked has succeeded, or with onFailure if it has failed.
type proof struct {
	key       string
	onFailure bool
}

const (
	keyMade    = "made "
	keyChecked = "checked "
	// A proof is certain where the script depends on the status, and likely where it only goes on after the command.
	certain, likely = "certain", "likely"
	// maxProofs bounds the proofs of one statement, and the downloads and the made things that are remembered.
	maxProofs = 32
)

func (w *walker) prove(key string, onFailure bool) {
	if len(w.proofs) < maxProofs {
		w.proofs = append(w.proofs, proof{key, onFailure})
	}
}

// proofsOf walks body, and takes the proofs that it leaves.
func (w *walker) proofsOf(body func()) []proof {
	outer := w.proofs
	w.proofs = nil
	body()
	proofs := w.proofs
	w.proofs = outer
	return proofs
}

// establish records the facts that follow from the status.
func (w *walker) establish(proofs []proof, failed bool) {
	for _, p := range proofs {
		if p.onFailure == failed {
			w.bindProof(p.key, certain)
		}
	}
}

func (w *walker) bindProof(key, strength string) {
	// The fact is about the machine, so every shell sees it.
	w.bind(key, binding{alts: []list{scalar(strength)}, level: w.level, exported: true})
}

// proven returns the strength of a fact on the weakest of the branches that lead here, or "".
func (w *walker) proven(key string) string {
	strength := ""
	for _, alt := range w.visible(key).alts {
		if len(alt) == 0 {
			return ""
		}
		if strength != likely {
			strength = alt[0].Text
		}
	}
	return strength
}

// goOn records what holds once the script has gone on after a statement, with no test of its status.
func (w *walker) goOn(proofs []proof) {
	if w.option(keyErrexit) {
		w.establish(proofs, false)
		return
	}
	for _, p := range proofs {
		if strings.HasPrefix(p.key, keyMade) && !p.onFailure && w.proven(p.key) == "" {
			w.bindProof(p.key, likely)
		}
	}
}

func negated(proofs []proof) []proof {
	for i := range proofs {
		proofs[i].onFailure = !proofs[i].onFailure
	}
	return proofs
}

// ifSucceeded keeps the proofs that follow from success.
func ifSucceeded(proofs []proof) []proof {
	return slices.DeleteFunc(proofs, func(p proof) bool { return p.onFailure })
}

// leaves reports whether the statements end by leaving the script, the function or the pass of a loop.
func (w *walker) leaves(stmts []*syntax.Stmt, depth int) bool {
	if len(stmts) == 0 || depth > 2 || stmts[len(stmts)-1].Background {
		return false
	}
	switch cmd := stmts[len(stmts)-1].Cmd.(type) {
	case *syntax.Block:
		return w.leaves(cmd.Stmts, depth+1)
	case *syntax.CallExpr:
		if len(cmd.Args) == 0 {
			return false
		}
		name := cmd.Args[0].Lit()
		if fn := w.visible(keyFunction + name).fn; fn != nil {
			return w.leaves([]*syntax.Stmt{fn.decl.Body}, depth+1)
		}
		// In a function that the statement calls, only exit goes further than that function.
		return name == "exit" || depth < 2 && word.In(name, "return continue break")
	}
	return false
}

const digestPrograms = "sha256sum sha512sum sha384sum sha224sum sha1sum shasum md5sum b2sum b3sum sha256 gsha256sum"

// signatureCheckers fail unless the file that they are given has a good signature.
var signatureCheckers = []struct{ programs, word string }{
	{"gpg gpg2 ssh-keygen", "--verify verify"}, {"gpgv", ""}, {"minisign signify", "-V -Vm -C"},
	{"cosign slsa-verifier", "verify-blob verify-artifact"}, {"openssl", "-verify"}, {"gh", "verify verify-asset"},
}

// noteDownload remembers a file that came from the network, and forgets any check of what it held before.
func (w *walker) noteDownload(name string) {
	if w.visible(keyChecked + name).isSet() {
		w.bind(keyChecked+name, binding{})
	}
	if len(w.downloads) < maxProofs && !slices.Contains(w.downloads, name) {
		w.downloads = append(w.downloads, name)
	}
}

// noteCheck proves the downloads whose checksum or signature a call checks.
func (w *walker) noteCheck(c *Call) {
	if len(w.downloads) == 0 {
		return
	}
	// names reports whether the call names the file, or a signature or a checksum that is named after it.
	names := func(file string) bool {
		return slices.ContainsFunc(c.Args, func(v word.Value) bool {
			return strings.HasPrefix(place.Resolve(c.Dir, v.Text)+".", file+".")
		})
	}
	var covers func(file string) bool
	switch digests := word.In(c.Program, digestPrograms); {
	case digests && opt.GNU(c.Args, "-a").Has("-c --check"):
		sums := c.Stdin + c.Reads
		covers = func(file string) bool {
			// A list that the script does not spell out may name any file. One that it has computed proves nothing.
			return !word.Has(sums, word.Digest) &&
				(len(strings.Fields(sums)) < 2 || strings.Contains(sums, file[strings.LastIndexByte(file, '/')+1:]))
		}
	case digests || c.Program == "openssl" && word.AnyIn(c.Args, "dgst sha256 sha512") &&
		!word.AnyIn(c.Args, "-verify"):
		w.hashed = slices.DeleteFunc(slices.Clone(w.downloads), func(file string) bool {
			return !names(file) && !word.Has(c.Stdin, word.Curl+word.Wget)
		})
	case word.In(c.Program, "test [") && len(c.Args) >= 3:
		w.noteComparison(c.Args[0].Text, c.Args[1].Text, c.Args[2].Text)
	case word.In(c.Program, "grep egrep fgrep diff cmp") && !word.AnyIn(c.Args, "-v"):
		w.noteComparison(c.Stdin+c.Reads+word.Join(c.Args), "=", word.NonEmpty)
	case slices.ContainsFunc(signatureCheckers, func(s struct{ programs, word string }) bool {
		return word.In(c.Program, s.programs) && (s.word == "" || word.AnyIn(c.Args, s.word))
	}):
		covers = names
	}
	for _, file := range w.downloads {
		if covers != nil && covers(file) {
			w.prove(keyChecked+file, false)
		}
	}
}

// noteComparison proves the files that were last hashed, if their digest is compared with something else.
func (w *walker) noteComparison(left, operator, right string) {
	if word.Has(left, word.Digest) != word.Has(right, word.Digest) && word.In(operator, "= == !=") {
		for _, file := range w.hashed {
			w.prove(keyChecked+file, operator == "!=")
		}
	}
}

// checked returns the text of a file, in which a download counts as checked if that is proven here.
func (w *walker) checked(name, text string) string {
	if len(w.downloads) == 0 || w.proven(keyChecked+name) != certain {
		return text
	}
	return strings.NewReplacer(word.Curl, word.Checked, word.Wget, word.Checked).Replace(text)
}
