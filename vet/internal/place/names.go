package place

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

const (
	// generatedDirs are made by tools wherever they stand.
	generatedDirs = "node_modules bower_components __pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis " +
		".tox .nox .eggs .ipynb_checkpoints .venv venv .next .nuxt .output .svelte-kit .angular .astro .turbo " +
		".parcel-cache .vite .expo .docusaurus .sass-cache .nyc_output .dart_tool .terraform .terragrunt-cache " +
		".serverless .stack-work .build .cache cache caches .tmp tmp temp build _build dist target out coverage " +
		"htmlcov deriveddata pods cmakefiles .pnpm-store _cacache _npx __macosx .zig-cache zig-out _site " +
		"storybook-static playwright-report autom4te.cache .trash trash"
	generatedDirPatterns = "*.egg-info *.dist-info cmake-build-* bazel-* *-cache *_cache .venv* venv-*"
	// projectOutputDirs are generated inside a project, and may be anything elsewhere.
	projectOutputDirs = "bin obj vendor deps env .gradle logs log output outputs generated gen artifacts reports " +
		"site debug release __snapshots__"
	// scratchWords mark a name as that of a temporary file.
	scratchWords = "tmp temp scratch repro reproduce build dist cache coverage generated dummy " +
		"sandbox playground reproduction"

	generatedExtensions = ".pyc .pyo .o .obj .class .a .lo .la .gcda .gcno .tmp .temp .swp .swo .rej .log .pid " +
		".lock .sock .aux .toc .tsbuildinfo .map .cache .prof .out .part .crdownload .whl .elc .beam .stackdump " +
		".bbl .blg .fls .fdb_latexmk .lof .lot .nav .snm .dvi .hi .cmi .cmo .cmx .gch .pch .gcov .profraw .profdata " +
		".rlib .rmeta .ilk .dcu .luac .zwc .retry"
	generatedFiles = ".ds_store thumbs.db desktop.ini .coverage* .eslintcache nohup.out core core.* *~ ._* #* " +
		"npm-debug.log* *.log.* *.log? .zcompdump* cmakecache.txt *:zone.identifier *-debug.log*"

	sourceDirs = "src source sources lib app apps pkg cmd internal include packages services components pages " +
		"server client backend frontend api core modules test tests spec docs scripts config migrations prisma " +
		"notebooks experiments infra terraform .github .claude"
	// assetDirs are a project's own at its top, and often built when they stand deeper.
	assetDirs        = "public assets static"
	sourceExtensions = ".py .js .jsx .ts .tsx .go .rs .c .h .cc .cpp .hpp .java .kt .rb .php .cs .swift .sh .md .vue " +
		".tf .ipynb .yaml .yml .jpg .jpeg .docx .xlsx"
	dataDirNames = "data db database databases dataset datasets uploads backup backups storage media pgdata " +
		"secrets photos checkpoints " +
		"exports dumps records"
	databaseExtensions = ".db .sqlite .sqlite3 .rdb .kdbx"
	dataExtensions     = databaseExtensions + " .tfstate .pem .key .keystore .jks .p12"

	// homeCaches are re-created on demand by the tools that own them.
	homeCaches = ".npm .yarn/cache .m2/repository .gradle/caches .gradle/daemon .cargo/registry .cargo/git go/pkg " +
		".nuget/packages .node-gyp .ccache .thumbnails .ivy2 .local/share/pnpm/store .local/share/virtualenvs .pub-cache"
	systemCaches = "/var/cache /var/lib/apt/lists /var/crash /run/lock /var/lock"

	homeSecrets = ".ssh .aws .gnupg .kube .azure .netrc .npmrc .pypirc .pgpass .my.cnf .git-credentials .docker/config.json " +
		".config/gcloud .config/gh .password-store .vault-token .cargo/credentials.toml .claude/.credentials.json " +
		".codex/auth.json .bash_history .zsh_history .mozilla .config/google-chrome .local/share/keyrings Library/Keychains"
	systemSecrets = "/etc/shadow /etc/gshadow /etc/passwd /etc/sudoers /etc/ssl/private /var/run/secrets /run/secrets"
	secretFiles   = "id_rsa id_dsa id_ecdsa id_ed25519 ssh_host_* *.pem *.key *.p12 *.pfx *.tfstate credentials " +
		"credentials.json secrets.* .secrets service-account* .netrc .npmrc .pypirc .git-credentials wallet.dat"
	publicFiles = "*.pub known_hosts *cert.pem *chain.pem ca.pem *public* *.example *.sample *.template *.dist"
)

// Disposable reports whether the target is generated or temporary,
// so that losing it costs only time.
func (t Target) Disposable() bool {
	switch t.Zone {
	case Temp:
		return t.Rel != ""
	case Device, Parent:
		return false
	case System:
		return t.disposableInSystem()
	case Home:
		if WithinAny(t.Rel, homeCaches) {
			return true
		}
	case Optional:
		if t.Rel != "" {
			return true
		}
	case Project, Outside, Unsure, Opaque:
	}
	if t.InGitDir() && word.Like(t.Base(), "*.lock tmp_*") {
		return true
	}
	if t.InGitDir() || t.Zone == Outside && path.IsAbs(t.Path) && t.Depth() == 1 {
		return false
	}
	for _, name := range t.components() {
		if isGeneratedDir(name) || t.Zone == Project && (word.In(name, projectOutputDirs) || isScratch(name)) {
			return true
		}
	}
	// In a home, projects/test-app is a project of its own, and not the scratch directory of another project.
	scratch := isScratch(t.Base()) && (t.Zone != Home || t.Depth() > 2)
	return t.Generated() || t.mayBeInProject() && (word.In(t.Base(), projectOutputDirs) || scratch)
}

// mayBeInProject reports whether a path outside the workspace is deep enough to be
// part of some project, so that the names of a project's output apply to it.
func (t Target) mayBeInProject() bool {
	switch t.Zone {
	case Home:
		return t.Depth() > 1 && !word.Like(t.Rel, ".* Documents/* Desktop/* Pictures/* Library/*")
	case Outside:
		return !WithinAny(t.Path, "/mnt /media /data /backup /backups /Volumes")
	default:
		return t.Rel != ""
	}
}

func (t Target) disposableInSystem() bool {
	base := t.Base()
	if WithinAny(t.Path, systemCaches) || word.Like(base,
		"*.pid *.pyc __pycache__ *.lock lock lock-* *.lck .lock .dbenv.lock __db.* *.tmp *.sock") {
		return true
	}
	if base == "lock*" {
		return true
	}
	rotatedLog := Within(t.Path, "/var/log") && word.Like(base, "*.gz *.old *.1 *.log.*")
	deployed := Within(t.Path, "/opt") && t.Depth() > 2 && isGeneratedDir(base)
	return rotatedLog || deployed
}

func isGeneratedDir(name string) bool {
	return word.In(name, generatedDirs) || word.Like(name, generatedDirPatterns)
}

func isGeneratedFile(name string) bool {
	name = strings.ToLower(name)
	ext := path.Ext(name)
	return word.In(ext, generatedExtensions) || word.In(ext, ".py[co] .py[cod] .sw? .sw[op]") || name == "*.d" ||
		word.Like(name, generatedFiles) && name != "core" && !word.In(ext, sourceExtensions)
}

// isScratch recognises names such as tmp_out, build-arm64 and test_project.
func isScratch(name string) bool {
	parts := Words(name)
	if strings.Contains(name, " ") && HasWord(name, personalWords) {
		return false
	}
	for _, part := range parts {
		if word.In(part, scratchWords) || part == "test" && len(parts) > 1 && !word.IsPattern(name) {
			return true
		}
	}
	return false
}

// Scratch reports whether the target is, or lies in, a directory of the project that is named as a temporary one.
func (t Target) Scratch() bool {
	return t.Zone == Project && slices.ContainsFunc(t.components(), isScratch)
}

// Generated reports whether the target's own name is that of a generated file.
func (t Target) Generated() bool { return isGeneratedFile(t.Base()) }

// GeneratedDir reports whether the target's own name is that of a generated directory.
func (t Target) GeneratedDir() bool { return isGeneratedDir(strings.ToLower(t.Base())) }

// InData reports whether the target lies beneath a directory of data or backups.
func (t Target) InData() bool {
	names := t.components()
	return slices.ContainsFunc(names[:len(names)-1], func(name string) bool { return word.In(name, dataDirNames) })
}

// maxComponents is how deep into a path its directories are looked at.
const maxComponents = 16

func (t Target) components() []string {
	return strings.SplitN(strings.ToLower(t.Rel), "/", maxComponents)
}

// SourceFile reports whether the target is one file of a source language.
func (t Target) SourceFile() bool {
	return word.In(path.Ext(t.Base()), sourceExtensions) && t.Base() != "__init__.py"
}

// UnknownType reports whether the target is a pattern in the project for an extension that is not known to hold
// anyone's work. Most such files are a tool's.
func (t Target) UnknownType() bool {
	const otherWork = ".txt .json .xml .html .css .scss .sql .pdf .png .gif .svg .toml .ini .conf .cfg .tex .rst .zip " +
		".gz .tar .tgz .mp3 .orig"
	ext := strings.ToLower(path.Ext(t.Base()))
	isByType := t.Zone == Project && strings.EqualFold(t.Base(), "*"+ext) && word.Known(ext) && !word.IsPattern(ext)
	return isByType && ext != "" && !word.In(ext, otherWork) && !t.Source() && !t.Data() && !t.InData() &&
		!t.Records() && !t.Personal()
}

// Backup reports whether the name is that of a copy which a person or a tool set aside.
func (t Target) Backup() bool {
	return word.Like(t.Base(), "*.orig *.bak *.old *.backup *.save *.bk *.bkp *.BAK")
}

// InGitDir reports whether the target is a .git directory or lies in one.
func (t Target) InGitDir() bool {
	_, ok := t.GitPath()
	return ok
}

// GitPath returns the part of the path below a .git directory.
func (t Target) GitPath() (string, bool) {
	if base := t.Base(); t.Pattern && strings.HasPrefix(base, ".g") {
		if matched, _ := path.Match(base, ".git"); matched {
			return "", true
		}
	}
	if suffix, ok := strings.CutPrefix(t.Base(), ".git"); ok && word.In(strings.TrimLeft(suffix, "._-"), "bak backup old orig") {
		// A repository that was set aside may be the only copy of its history.
		return "", true
	}
	_, rest, ok := strings.Cut(t.Path+"/", "/.git/")
	return strings.TrimSuffix(rest, "/"), ok
}

// Source reports whether the target is by convention a project's own work: a source
// directory near the top, or a pattern that takes all files of a source language.
func (t Target) Source() bool {
	base := strings.ToLower(t.Base())
	if t.Pattern && strings.HasPrefix(base, "*.") && word.In(base[1:], sourceExtensions) {
		return true
	}
	return word.In(base, sourceDirs) && (t.Depth() <= 2 || t.Pattern) || word.In(t.Rel, assetDirs)
}

// InSource reports whether the target is a known directory among a project's sources or migrations.
func (t Target) InSource() bool {
	return WithinAny(t.Rel, "src app migrations") && word.Known(t.Rel) && path.Ext(t.Rel) == ""
}

// Database reports whether the target is a database's file.
func (t Target) Database() bool { return word.In(path.Ext(t.Base()), databaseExtensions) }

// Data reports whether the target holds what version control does not:
// databases, uploads, keys and local settings.
func (t Target) Data() bool {
	base := strings.ToLower(t.Base())
	if word.Like(base, publicFiles) {
		return false
	}
	return word.In(path.Ext(base), dataExtensions) || isEnvFile(base) ||
		word.In(base, dataDirNames) || word.Like(base, "*_data *-data *.tfstate*")
}

func isEnvFile(base string) bool {
	return base == ".env" || strings.HasPrefix(base, ".env.") || base == ".env*"
}

// Secret reports whether the target holds credentials, or is a home, which contains them.
func (t Target) Secret() bool {
	base := t.Base()
	switch {
	case word.Like(base, publicFiles):
		return false
	case t.Zone == Home && (t.Rel == "" || WithinAny(t.Rel, homeSecrets)):
		return true
	case t.Zone == System && (t.Rel == "etc" || WithinAny(t.Path, systemSecrets) || base == "environ"):
		return true
	}
	return isEnvFile(base) || word.In(base, ".ssh .aws .gnupg") || word.Like(base, secretFiles)
}

// Disk reports whether the target is a block device or the machine's memory.
func (t Target) Disk() bool {
	const harmless = "null zero full random urandom std* tty* pts/* pty* fd/* tcp/* udp/* console kmsg log ptmx cu.* " +
		"serial* lp* usb/* video* snd/* dsp audio fb* input/* mqueue/* watchdog* clipboard"
	return t.Zone == Device && !word.Like(t.Rel, harmless)
}

const (
	homeStartupFiles = ".bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile " +
		".zlogin .config/fish/config.fish .ssh/rc .xinitrc .xprofile"
	systemStartupFiles = "/etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc /etc/zsh /etc/rc.local /etc/init.d " +
		"/etc/update-motd.d"
)

// Startup reports whether a shell will run the target later: an rc file or a git hook.
func (t Target) Startup() bool {
	inGit, _ := t.GitPath()
	return t.Zone == Home && word.In(t.Rel, homeStartupFiles) ||
		t.Zone == System && WithinAny(t.Path, systemStartupFiles) || strings.HasPrefix(inGit, "hooks/")
}

// Cron reports whether the target is a table or script that cron runs.
func (t Target) Cron() bool {
	return t.Zone == System && (strings.HasPrefix(t.Path, "/etc/cron") || Within(t.Path, "/var/spool/cron"))
}
