package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/docker-credential-helpers/client"
	"github.com/docker/docker-credential-helpers/credentials"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

// A FindHelper returns the path of a program on the host, and the environment to run it with. It must not return a
// program that a sandbox's commands can change.
type FindHelper func(program string) (path string, env []string, err error)

// findLogin returns the user's login for a repository, or an anonymous one. The library's own keychain would run a
// credential helper from any directory of PATH, in the current directory and with no deadline.
func findLogin(ctx context.Context, repo name.Repository, opts Options) (authn.Authenticator, error) {
	file, err := loadLogins()
	if err != nil {
		return nil, err
	}
	host := repo.RegistryStr()
	if host == name.DefaultRegistry {
		host = authn.DefaultAuthKey
	}
	if helper := cmp.Or(file.CredentialHelpers[host], file.CredentialsStore); helper != "" {
		return askHelper(ctx, "docker-credential-"+helper, host, opts)
	}
	// Podman keeps logins for single repositories too.
	for _, key := range []string{repo.Name(), host} {
		if file.CredentialHelpers[key] != "" {
			continue // GetAuthConfig would run it.
		}
		found, err := file.GetAuthConfig(key)
		if err != nil {
			return nil, err
		}
		login := authn.AuthConfig{Username: found.Username, Password: found.Password,
			IdentityToken: found.IdentityToken, RegistryToken: found.RegistryToken}
		if login != (authn.AuthConfig{}) {
			return authn.FromConfig(login), nil
		}
	}
	return authn.Anonymous, nil
}

// loadLogins reads the first that exists of docker's and podman's files.
func loadLogins() (*configfile.ConfigFile, error) {
	home := os.Getenv("HOME")
	for _, path := range []string{
		filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker")), "config.json"),
		os.Getenv("REGISTRY_AUTH_FILE"),
		filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "containers/auth.json"),
		filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "containers/auth.json"),
	} {
		// An unset variable leaves a relative path, which would be looked for in the workspace.
		if !filepath.IsAbs(path) {
			continue
		}
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		file, err := config.LoadFromReader(bytes.NewReader(data))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return file, nil
	}
	return configfile.New(""), nil
}

func askHelper(ctx context.Context, program, host string, opts Options) (authn.Authenticator, error) {
	if strings.Contains(program, "/") || opts.FindHelper == nil {
		return nil, fmt.Errorf("the credential helper %q may not be run", program)
	}
	path, env, err := opts.FindHelper(program)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, opts.StallTimeout)
	defer cancel()
	login, err := client.Get(func(args ...string) client.Program {
		cmd := exec.CommandContext(ctx, path, args...)
		cmd.Dir, cmd.Env = "/", env
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		cmd.WaitDelay = 200 * time.Millisecond
		return helperProcess{cmd}
	}, host)
	switch {
	case credentials.IsErrCredentialsNotFound(err):
		return authn.Anonymous, nil
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("%s did not answer within %v (images.stall_timeout)", program, opts.StallTimeout)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", program, err)
	case login.Username == "<token>": // That is how the protocol marks an identity token.
		return authn.FromConfig(authn.AuthConfig{IdentityToken: login.Secret}), nil
	}
	return &authn.Basic{Username: login.Username, Password: login.Secret}, nil
}

// A helperProcess is a [client.Program].
type helperProcess struct{ cmd *exec.Cmd }

func (p helperProcess) Input(in io.Reader) { p.cmd.Stdin = in }

func (p helperProcess) Output() ([]byte, error) {
	out, err := p.cmd.Output()
	// A daemon that the helper starts, such as gpg-agent, may keep the pipes open.
	if errors.Is(err, exec.ErrWaitDelay) {
		return out, nil
	}
	return out, err
}
