package ci

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
)

// knownBlockedEnv has patterns for the variables that a step may not set for later steps, because they choose what a
// program loads, runs, trusts or connects to. It is a constant so that it costs nothing when cordon starts.
const knownBlockedEnv = "" +
	// Cordon, in all its spellings, and where it finds its files and systemd.
	"CORDON_* _CORDON_* CMD_LINE_* FRIDAY_* _LIBCONTAINER_* XDG_* DBUS_* SYSTEMD_* SUDO_* USER LOGNAME " +
	"TMP TEMP *TMPDIR " +
	// The runners, and the inputs and state of actions.
	"CI CI_* GITHUB_* GITLAB_* RUNNER_* ACTIONS_* AGENT_* INPUT_* STATE_* GH_* IMAGEOS " +
	"JOB_RESPONSE_FILE " +
	// The loader and the C library.
	"LD_* DYLD_* GLIBC_* GCONV_* MALLOC_* LIBC_* HOSTALIASES LOCALDOMAIN RES_* RESOLV_* TZDIR TERMINFO* TERMCAP " +
	// Shells, and the programs that others start.
	"BASH* ENV IFS PS[0-4] PROMPT_COMMAND GLOBIGNORE EXECIGNORE POSIXLY_CORRECT HISTFILE PWD OLDPWD ZDOTDIR *SHELL " +
	"*EDITOR VISUAL *PAGER BROWSER LESS* VIMINIT EXINIT *ASKPASS* *_COMMAND *_CMD *_WRAPPER *_EXECUTABLE *_LAUNCHER " +
	"*_RSH " +
	// The usual names of search paths, settings files and extra arguments.
	"PATH CDPATH CPATH FPATH MANPATH NLSPATH LOCPATH AWKPATH *CLASSPATH *LIBPATH *MODULEPATH *LIBRARY_PATH " +
	"*INCLUDE_PATH *MODULE_PATH *PLUGIN_PATH *LOAD_PATH *SEARCH_PATH *BIN_PATH *BINARY_PATH *EXECUTABLE_PATH " +
	"*BROWSERS_PATH COMPILER_PATH *HOME *_ROOT *OPTS *OPTIONS *FLAGS *CONFIG *_CONFIG_* *_CONF *CONFIGFILE *_RC " +
	"*PRELOAD* *_PLUGINS " +
	// Where connections go, and whom they trust.
	"*PROXY* SSL* OPENSSL_* GNUTLS_* *CA_BUNDLE *CA_CERTS *CAINFO CURL_* WGETRC NETRC SSH_* GPG_* KRB5* *_MIRROR " +
	"*_ENDPOINT* " +
	// Tools that actions run.
	"GIT_* GCM_* HG* SVN_* TAR_* TAPE GZIP BZIP BZIP2 XZ_* ZSTD_* ZIP ZIPOPT UNZIP UNZIPOPT RSYNC_* APT_* DPKG_* " +
	"HOMEBREW_* NIX_* DOCKER_* BUILDX_* BUILDKIT_* COMPOSE_* CONTAINER_HOST CONTAINERS_* KUBE* HELM_* TF_* " +
	"TERRAFORM_* ANSIBLE_* AWS_* AZURE_* ARM_* GOOGLE_* CLOUDSDK_* VAULT_* " +
	// Languages and their package managers.
	"NODE_* NPM_* YARN_* PNPM_* COREPACK_* NVM_* BUN_* DENO_* ELECTRON_* PYTHON* PYENV_* PIP_* PIPX_* PIPENV_* " +
	"POETRY_* UV_* CONDA* MAMBA* VIRTUAL_ENV* PYTEST_* TWINE_* PERL* RUBY* RBENV_* GEM_* GEMRC BUNDLE_* BUNDLER_* " +
	"PHP* COMPOSER* LUA_* TCL* R_* ERL_* MIX_* JULIA_* ASDF_* MISE_* JAVA* _JAVA* JDK_* MAVEN_* GRADLE_* SBT_* " +
	"DOTNET_* COMPLUS_* CORECLR_* COR_* NUGET_* MSBUILD* MONO_* RUSTC* RUSTDOC* RUSTUP_* CARGO* GO111MODULE GOAUTH " +
	"GOBIN GOCACHE* GODEBUG GOENV GOEXPERIMENT GOGC GOINSECURE GOMAXPROCS GOMEMLIMIT GOMODCACHE GONOSUM* GOPATH " +
	"GOPRIVATE GOROOT GOSUMDB GOTOOL* GOTRACEBACK GOVCS GOWORK CGO_* GCCGO CC CXX CPP FC AS AR LD NM RANLIB STRIP " +
	"MAKE MAKEFILES CMAKE_* GCC_* CCACHE_* SCCACHE_* BAZEL*"

// blockedEnv returns the known patterns, and the variables that this configuration depends on: those that its paths
// start with, and those in environment.inherit.
func blockedEnv(c *policy.Config) []string {
	patterns := slices.Concat(strings.Fields(knownBlockedEnv), c.Environment.Inherit)
	fs := c.Filesystem
	for _, entry := range slices.Concat(fs.System, fs.Toolchains, fs.ReadOnly, c.Security.WhitelistedDirectories) {
		first, _, _ := strings.Cut(entry, "/")
		if name, ok := strings.CutPrefix(first, "$"); ok {
			patterns = append(patterns, strings.Trim(name, "{}"))
		}
	}
	// state_dir has been expanded already, so its variable is known by its value.
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if path.IsAbs(value) && strings.HasPrefix(c.StateDir, path.Clean(value)) {
			patterns = append(patterns, name)
		}
	}
	return patterns
}

// isBlockedEnv reports whether name matches one of patterns. It ignores case, as several programs do.
func isBlockedEnv(name string, patterns []string) bool {
	name = strings.ToUpper(name)
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(strings.ToUpper(pattern), name) // a bad pattern names no variable
		return matches
	})
}
