package policy

import (
	"cmp"
	"encoding/pem"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// This file finds on the host what secrets need. It takes nothing from a place that commands can change.

// A SecretOrigin is the text of a secret, or else the program that prints it.
//
// Deprecated: SecretOrigin is exported for cordon's own use, and is not part of the stable API.
type SecretOrigin struct {
	Text string
	// Program is an absolute path, and Env the program's whole environment.
	Program string
	Env     []string
}

// FindSecret reads a secret's variable or file, or finds its program.
//
// Deprecated: FindSecret is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) FindSecret(s Secret) (SecretOrigin, error) {
	if s.From.Command != nil {
		return p.findSecretProgram(s.From.Command)
	}
	if name := s.variable(); name != "" {
		if p.Config.environ[name] == "" {
			return SecretOrigin{}, fmt.Errorf("the variable %s is empty or not exported in cordon's environment", name)
		}
		return SecretOrigin{Text: p.Config.environ[name]}, nil
	}
	found, err := hostpath.Resolve(s.From.File)
	if err := cmp.Or(err, p.checkSymlinks(found)); err != nil {
		return SecretOrigin{}, err
	}
	if !found.Exists {
		return SecretOrigin{}, fmt.Errorf("the file %s does not exist, or this user cannot reach it", s.From.File)
	}
	// A symlink has been pointed elsewhere since the start, and sandboxes hide only its old target.
	if p.isMounted(found.Path) && !hostpath.Within(found.Path, p.Hidden...) {
		return SecretOrigin{}, fmt.Errorf("%s now leads to %s, which commands can read", s.From.File, found.Path)
	}
	text, err := hostpath.ReadRegular(found.Path)
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty, is not a regular file, or may not be read by this user", s.From.File)
	}
	return SecretOrigin{Text: text}, err
}

// findSecretProgram refuses a program, or a file among its arguments, that a command could have written. The program's
// own PATH lacks such directories too, since "#!/usr/bin/env" and shells search it.
func (p *Policy) findSecretProgram(argv []string) (SecretOrigin, error) {
	program, err := p.lookPath(argv[0])
	if err != nil {
		return SecretOrigin{}, err
	}
	for _, path := range append([]string{program}, argv[1:]...) {
		if !filepath.IsAbs(path) {
			continue
		}
		if err := p.checkOutOfReach(path); err != nil {
			return SecretOrigin{}, err
		}
	}

	env := maps.Clone(p.Config.environ)
	env["PATH"], env["PWD"] = strings.Join(p.pathOutOfReach(env["PATH"]), ":"), "/"
	delete(env, "OLDPWD")
	return SecretOrigin{Program: program, Env: env.list()}, nil
}

func (p *Policy) lookPath(name string) (string, error) {
	path, _ := p.Config.expand(name) // With an unset variable the path is relative, or is not found.
	if filepath.IsAbs(path) {
		return path, nil
	}
	if strings.Contains(path, "/") {
		return "", fmt.Errorf("the program %q is a relative path; give its name, or start it with / or ~/", name)
	}
	if found := p.FindHostProgram(path); found != "" {
		return found, nil
	}
	return "", fmt.Errorf("there is no program %q in PATH, apart from directories that commands can write to; "+
		"the command is a list, as in [gh, auth, token]", name)
}

// checkOutOfReach returns an error if a command could have changed what a path leads to.
func (p *Policy) checkOutOfReach(path string) error {
	found, err := hostpath.Resolve(path)
	if err := cmp.Or(err, p.checkSymlinks(found)); err != nil {
		return err
	}
	if p.commandsControl(found.Path) {
		return fmt.Errorf("%s lies where commands can write, and would run outside the sandbox", found.Path)
	}
	return nil
}

// AuthorityVariables are those that name a file of trusted certificates to one client or another.
//
// Deprecated: AuthorityVariables is exported for cordon's own use, and is not part of the stable API.
func AuthorityVariables() []string {
	return []string{
		"AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "CODEX_CA_CERTIFICATE", "CURL_CA_BUNDLE", "DENO_CERT", "GIT_SSL_CAINFO",
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NIX_SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "NPM_CONFIG_CAFILE", "PIP_CERT",
		"REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "npm_config_cafile",
	}
}

// TrustedCertificates returns, in DER, the certificates that clients in a sandbox trust by themselves: the system's,
// and those in the files that their variables and settings name.
//
// Deprecated: TrustedCertificates is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) TrustedCertificates() (certificates [][]byte, _ error) {
	// These are Debian's, Fedora's, SUSE's and Alpine's.
	paths := []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
		"/etc/ssl/cert.pem",
	}
	// An image must not name a file of the host.
	env := newEnviron(p.OnHost().Env)
	for _, name := range AuthorityVariables() {
		paths = append(paths, env[name])
	}
	seen := map[string]bool{}
	for _, path := range slices.Concat(paths, p.Config.packages.Authorities) {
		text, err := p.readCertificateFile(path, seen)
		if err != nil {
			return nil, fmt.Errorf("reading the trusted certificates: %w", err)
		}
		for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				certificates, seen[string(block.Bytes)] = append(certificates, block.Bytes), true
			}
		}
	}
	return certificates, nil
}

// readCertificateFile returns "" for a file that is missing or in seen, or that a command's symlink leads to.
func (p *Policy) readCertificateFile(path string, seen map[string]bool) (string, error) {
	if !filepath.IsAbs(path) {
		return "", nil
	}
	found, err := hostpath.Resolve(path)
	if err != nil || !found.Exists || seen[found.Path] || p.checkSymlinks(found) != nil {
		return "", err
	}
	seen[found.Path] = true
	return hostpath.ReadRegular(found.Path)
}
