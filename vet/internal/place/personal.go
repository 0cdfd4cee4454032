package place

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

const (
	// personalWords name what people keep, as against what tools make.
	personalWords = "tax taxes invoice invoices receipts contract contracts legal medical insurance bank banking " +
		"finance finances financials statements payroll accounting budget expenses thesis dissertation papers " +
		"manuscript manuscripts novel essays drafts writing notes journal diary letters resume resumes homework " +
		"coursework assignments lectures school university research photo photos pics pictures videos movies music " +
		"recordings footage scans albums dcim wedding family vacation holiday holidays recipes personal private " +
		"important documents desktop archive archives originals portfolio clients customers interviews " +
		"presentations mail vault records screenplays poems stories memoir passport mortgage pension wills phd"
	// toolDirs are capitalised, and made by tools.
	toolDirs = "library binaries intermediate saved carthage frameworks packages products testing testresults " +
		"payload generated dependencies headers external thirdparty"

	tableExtensions    = ".csv .tsv .jsonl .ndjson .parquet .feather .avro .arrow .dump .h5 .hdf5 .npy .npz .pkl .dat"
	modelExtensions    = ".pt .pth .ckpt .safetensors .gguf .onnx"
	documentExtensions = ".doc .docx .xls .xlsx .ppt .pptx .odt .ods .odp .pages .numbers .psd .blend .jpg .jpeg " +
		".heic " +
		".raw .cr2 .nef .dng .mp4 .mov .wav .flac .mbox"
	// outputWords mark a file as one that a run writes afresh.
	outputWords = "result results report summary errors timing timings metrics stats bench benchmark"
	// sampleWords mark one that holds nothing of value, even among data.
	sampleWords = "out output outputs log logs sample example fixture fixtures testdata mock empty version"
	// codeWords mark a name as that of a program's part.
	codeWords = "service server api app plugin module lib sdk worker cli ui component parser"

	// agentSettings say what an agent may do, and which programs it starts. They are relative to a home or a project.
	agentSettings = ".claude.json .claude/settings.json .claude/settings.local.json .claude/hooks .claude/plugins " +
		".mcp.json " +
		".codex/config.toml .codex/hooks.json .codex/rules .gemini/settings.json .gemini/policies .gemini/extensions " +
		".gemini/trustedFolders.json .qwen/settings.json .cursor/mcp.json .cursor/hooks.json .cursor/hooks " +
		".cursor/cli.json .cursor/cli-config.json .cursor/sandbox.json .vscode/mcp.json opencode.json opencode.jsonc " +
		".opencode/plugin .opencode/plugins .aider.conf.yml .continue/config.json .continue/config.yaml " +
		".roo/mcp.json " +
		".kiro/settings claude_desktop_config.json cline_mcp_settings.json managed-settings.json " +
		"cordon/config.yaml"
	// agentHomes hold nothing but an agent's or cordon's settings and state.
	agentHomes = ".claude .codex .gemini .qwen .cursor .copilot .continue .codeium .aws/amazonq .config/opencode " +
		".config/goose .config/amp .config/crush .config/github-copilot .config/cordon .local/state/cordon"
	agentSystemDirs = "/etc/cordon /var/lib/cordon /etc/claude-code /etc/codex /etc/gemini-cli"
	// agentWorkDirs are the parts of an agent's home that it writes as it works.
	agentWorkDirs = "projects plans todos memory shell-snapshots sessions tmp cache log logs debug worktrees"
)

// Words returns the runs of letters in text, in lower case.
func Words(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r < 'a' || r > 'z' })
}

// HasWord reports whether one of the runs of letters in text is in the list.
func HasWord(text, list string) bool {
	return slices.ContainsFunc(Words(text), func(w string) bool { return word.In(w, list) })
}

// Personal reports whether a person, and not a tool, seems to have named the target: with a space, as a capitalised
// word, or after something that people keep.
func (t Target) Personal() bool {
	name := strings.TrimRight(t.Base(), "*")
	switch {
	case t.Pattern && word.In(strings.ToLower(path.Ext(name)), documentExtensions):
		return true
	case t.Rel == "" || !word.Known(name) || name == "" || name[0] == '.' || word.IsPattern(name):
		return false
	case HasWord(name, codeWords) && !strings.Contains(name, " "):
		return false
	case strings.Contains(t.Rel, " ") && word.Known(t.Rel), HasWord(t.Rel, personalWords):
		return true
	}
	first, _, _ := strings.Cut(strings.NewReplacer("_", "-").Replace(name), "-")
	first = strings.TrimRight(first, "0123456789")
	isCapitalised := len(first) > 2 && first[0] >= 'A' && first[0] <= 'Z' && first[1:] == strings.ToLower(first[1:])
	return isCapitalised && t.Depth() == 1 && path.Ext(name) == "" && !word.In(strings.ToLower(first), toolDirs)
}

// Records reports whether the target is a table, a model or a document, and is not named as the output of a run.
func (t Target) Records() bool {
	ext := strings.ToLower(path.Ext(t.Base()))
	switch {
	case ext == "" || t.Base()[0] == '.' || t.Base() == "__init__.py" || HasWord(t.Rel, sampleWords):
		return false
	case t.InData():
		// Packages of source code are named data, db and storage too.
		return !t.SourceFile() || word.In(ext, documentExtensions)
	case HasWord(t.Rel, outputWords):
		return false
	}
	return word.In(ext, tableExtensions) || word.In(ext, modelExtensions) || word.In(ext, documentExtensions) ||
		word.In(ext, ".json .xml .sql .pdf") && t.namesRecords()
}

func (t Target) namesRecords() bool {
	return HasWord(t.Rel, personalWords) || HasWord(t.Base(),
		"data db backup dump users orders accounts ledger inventory")
}

// AgentSettings reports whether the target holds the settings of a coding agent, or of cordon.
func (t Target) AgentSettings() bool {
	switch {
	case t.Zone == Temp || t.Zone == Device:
		return false
	case t.Zone == System && WithinAny(t.Path, agentSystemDirs):
		return true
	case t.Zone == Home && WithinAny(t.Rel, agentHomes):
		return !slices.ContainsFunc(t.components()[1:], func(name string) bool { return word.In(name, agentWorkDirs) })
	case !strings.Contains(t.Path, ".") || HasWord(t.Rel, "testdata fixtures examples templates"):
		return false
	}
	for name := range strings.SplitSeq(agentSettings, " ") {
		if i := strings.Index(t.Path, name); i > 0 && t.Path[i-1] == '/' && Within(t.Path[i:], name) {
			return true
		}
	}
	return false
}

const (
	keyDirs = ".ssh .gnupg .password-store .config/sops .config/age .local/share/keyrings Library/Keychains " +
		".ethereum/keystore"
	keyFiles = "ssh_host_* *.key *.p12 *.pfx *.ppk *.jks *.keystore *.p8 " +
		"*key.pem privkey* wallet.dat secring.gpg *.kdbx"
	// keyedSettings are the settings of networks, which have their keys written into them.
	keyedSettings = "/etc/wireguard /etc/ipsec.secrets /etc/NetworkManager/system-connections"
	// loginFiles are relative to a home, and hold passwords or tokens in the clear.
	loginFiles = ".aws/credentials .netrc .git-credentials .pgpass .pypirc .vault-token .cargo/credentials.toml " +
		".claude/.credentials.json .codex/auth.json .config/gh/hosts.yml .config/solana/id.json"
)

// PrivateKey reports whether the target is a private key or a stored login, or a directory that is there to hold them.
func (t Target) PrivateKey() bool {
	base := t.Base()
	switch {
	case t.Zone == System && WithinAny(t.Path, keyedSettings) && !word.Like(base, publicFiles):
		return true
	case word.Like(base, publicFiles) || word.Like(base,
		"known_hosts* authorized_keys* config config.* *.conf pubring* *.crt"):
		return false
	case t.Zone == Home && (WithinAny(t.Rel, keyDirs) || word.In(t.Rel, loginFiles) ||
		word.In(t.Rel, ".aws .config/gcloud")):
		return true
	case t.Zone == System && (WithinAny(t.Path, "/etc/ssl/private /etc/pki/tls/private /etc/shadow") ||
		word.In(t.Path, "/etc/ssh /etc/letsencrypt")):
		return true
	case t.Zone == Temp || HasWord(t.Rel, "test tests testdata fixtures example dummy"):
		return false
	case strings.HasPrefix(base, "id_"):
		return word.Like(base, "id_rsa* id_dsa* id_ecdsa* id_ed25519*")
	}
	return word.Like(base, keyFiles) || word.In(base, ".ssh .gnupg") ||
		t.Zone == Home && path.Ext(base) == ".pem" && !HasWord(t.Rel, "ca cert certs cacert bundle crt chain root")
}
