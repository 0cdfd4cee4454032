package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// A policy is always resolved against the host first. If its configuration names an image, the supervisor opens that
// and calls InImage, and commands run only under the result.

// An Image is the root filesystem of a policy's commands. All but its first two fields come from the image, and are
// hostile.
//
// Deprecated: Image is exported for cordon's own use, and is not part of the stable API.
type Image struct {
	// Reference is as the operator wrote it, and Digest is what it led to. They are a part of Policy.Hash.
	Reference, Digest string
	// Dir holds the unpacked files.
	Dir   string     `json:"-"`
	Files ImageFiles `json:"-"`
	// Env, User and WorkingDir are from the image's configuration.
	Env              []string `json:"-"`
	User, WorkingDir string   `json:"-"`
}

// ImageFiles looks at an unpacked image. Its paths are absolute, and no symlink leads them out of the image.
//
// Deprecated: ImageFiles is exported for cordon's own use, and is not part of the stable API.
type ImageFiles interface {
	// LookUpUser finds USER[:GROUP], by name or number. The home is empty if the image gives the user none.
	LookUpUser(text string) (_ Account, home string, _ error)
	// Resolve returns where a path leads, and describes the file there. If there is none, the result is "" and nil.
	Resolve(path string) (string, fs.FileInfo, error)
	// ReadDir returns no entry for a path that leads to no directory.
	ReadDir(path string) ([]fs.DirEntry, error)
}

// inImage is what InImage has worked out.
type inImage struct {
	// host is the policy that it was called on.
	host *Policy
	// home is the image's own home for the account, or "" if commands get the private home.
	home string
	// workingDir is the image's WORKDIR, if that is a directory.
	workingDir string
	// hasEphemeralHome and hasEphemeralLink say that the image has files at those two paths.
	hasEphemeralHome, hasEphemeralLink bool
}

// A chosenMount is a mount that the operator asked for, with the symlinks on the way to it.
type chosenMount struct {
	found hostpath.Resolved
	Mount
}

// localImagePath splits a reference to a directory or an archive. path is empty for any other.
func localImagePath(reference string) (prefix, path, tag string) {
	for _, prefix := range []string{"oci:", "docker-archive:"} {
		if rest, found := strings.CutPrefix(reference, prefix); found {
			path, _, _ = strings.Cut(rest, ":")
			return prefix, path, rest[len(path):]
		}
	}
	return "", "", ""
}

// AbsoluteImage returns a reference in which the path of a directory or an archive does not depend on the current
// directory. If that cannot be found it returns the reference as it is, which is refused later.
//
// Deprecated: AbsoluteImage is exported for cordon's own use, and is not part of the stable API.
func AbsoluteImage(reference string) string {
	prefix, path, tag := localImagePath(reference)
	absolute, err := filepath.Abs(path)
	if path == "" || err != nil {
		return reference
	}
	return prefix + absolute + tag
}

// checkImagePath refuses a relative path, which would lead into the workspace.
func checkImagePath(reference string) error {
	if _, path, _ := localImagePath(reference); path != "" && !filepath.IsAbs(path) {
		return fmt.Errorf("%q does not have an absolute path", reference)
	}
	return nil
}

func (c *Config) checkImages() error {
	if err := checkImagePath(c.Filesystem.Image); err != nil {
		return c.invalid("filesystem.image", "%v", err)
	}
	for _, reference := range c.Server.Templates {
		if err := checkImagePath(reference); err != nil {
			return c.invalid("server.templates", "%v", err)
		}
	}
	return nil
}

// CheckImageSource refuses a directory or an archive that a command may have written, in this run or an earlier one.
// That command would supply every program of later runs, which may have secrets, hosts or a list of allowed programs.
//
// Deprecated: CheckImageSource is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) CheckImageSource(reference string) error {
	_, path, _ := localImagePath(reference)
	if path == "" {
		return nil
	}
	found, err := hostpath.Resolve(path)
	if err := cmp.Or(err, p.checkSymlinks(found)); err != nil {
		return fmt.Errorf("image %s: %w", reference, err)
	}
	isExposed := p.commandsControl(found.Path) || slices.ContainsFunc(p.Whitelist(), func(dir string) bool {
		return hostpath.Within(dir, found.Path)
	})
	// The first path lies in the image, so that a layout counts which was itself a workspace.
	paths := []string{found.Path + "/index.json"}
	for _, symlink := range found.Symlinks {
		paths = append(paths, symlink.Path)
	}
	for _, path := range paths {
		wasExposed, err := p.isInFormerWorkspace(path)
		if err != nil {
			return err
		}
		isExposed = isExposed || wasExposed && !hostpath.Within(path, p.Hidden...)
	}
	if isExposed {
		return fmt.Errorf("image %s: it lies where commands can write, or once could, so one of them may have chosen "+
			"its programs; keep it outside every workspace", reference)
	}
	return nil
}

// OnHost returns the policy that InImage made p from, or else p.
//
// Deprecated: OnHost is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) OnHost() *Policy {
	if p.Image == nil {
		return p
	}
	return p.inImage.host
}

// InImage returns the policy of commands whose root is the image. Of p's mounts it has only those that the operator
// chose. Its account, its variables and its blocked files are the image's.
//
// Deprecated: InImage is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) InImage(image Image) (*Policy, error) {
	p = p.OnHost()
	own := *p
	own.Image, own.inImage, own.Warnings = &image, inImage{host: p}, nil
	r := &resolver{Policy: &own}
	for _, step := range []func() error{
		r.keepChosenMounts, r.findImageAccount, r.findImageDirs, r.findImageEnv, r.findImageBlockedFiles, r.computeHash,
	} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("image %s: %w", image.Reference, err)
		}
	}
	// Aliases come after the hash, as in resolve.
	own.aliases = nil
	for _, a := range p.aliases {
		own.addAlias(a)
	}
	return &own, nil
}

// keepChosenMounts drops the host's system directories and toolchains. What describes the machine stays.
func (r *resolver) keepChosenMounts() error {
	r.Mounts = slices.DeleteFunc(slices.Clone(r.Mounts), func(m Mount) bool { return !hostpath.Within(m.Path, "/sys") })
	r.Links = nil
	for _, m := range r.chosenMounts {
		r.add(m.found, m.Mount)
	}
	return errors.Join(r.findHome(), r.findAgentPrograms())
}

// findImageAccount takes environment.user, or else the image's USER, or else root.
//
// The private home would cover the tools that an image keeps in its own, such as ~/.cargo. So the image's home stays
// if it has a directory, or if the image sets HOME.
func (r *resolver) findImageAccount() error {
	given := r.Config.Environment.User
	account, home, err := r.Image.Files.LookUpUser(cmp.Or(given, r.Image.User, "root"))
	switch {
	case err != nil && given != "":
		return r.Config.invalid("environment.user", "%v", err)
	case err != nil:
		return fmt.Errorf("its USER: %w (--user, environment.user)", err)
	}
	r.account = &account

	named := newEnviron(r.Image.Env)["HOME"]
	home = filepath.Clean(cmp.Or(named, home))
	if !r.isImagePath(home) || strings.ContainsAny(home, ":\n") {
		return nil
	}
	entries, err := r.Image.Files.ReadDir(home)
	if named != "" || slices.ContainsFunc(entries, fs.DirEntry.IsDir) {
		r.inImage.home = home
	}
	return err
}

// isImagePath reports whether a clean path lies beneath the image's root, where no mount but the home can cover it.
func (p *Policy) isImagePath(path string) bool {
	return filepath.IsAbs(path) && !hostpath.IsKernelDir(path) && !hostpath.Within(path, "/tmp", "/.cordon") &&
		path != "/" && !p.isMounted(path) && !strings.ContainsRune(path, 0)
}

func (r *resolver) findImageDirs() error {
	files, dir := r.Image.Files, filepath.Clean(r.Image.WorkingDir)
	entries, homeErr := files.ReadDir(ephemeralHome)
	_, link, linkErr := files.Resolve(ephemeralLink)
	r.inImage.hasEphemeralHome, r.inImage.hasEphemeralLink = len(entries) > 0, link != nil
	if r.isImagePath(dir) {
		_, info, err := files.Resolve(dir)
		if err != nil {
			return err
		}
		if info != nil && info.IsDir() {
			r.inImage.workingDir = dir
		}
	}
	return errors.Join(homeErr, linkErr)
}

// findImageBlockedFiles is findBlockedFiles for the image's programs. The host's stay blocked where they are mounted.
func (r *resolver) findImageBlockedFiles() error {
	blocked := slices.DeleteFunc(slices.Clone(r.BlockedFiles), func(path string) bool { return !r.isMounted(path) })
	err := r.eachBlockedPath(func(dir, name string) error {
		path, info, err := r.Image.Files.Resolve(filepath.Join(dir, name))
		// A file with an unrelated name, such as busybox, is many other programs as well.
		if info == nil || !info.Mode().IsRegular() || !strings.Contains(filepath.Base(path), name) || r.isMounted(path) {
			return err
		}
		entries, err := r.Image.Files.ReadDir(filepath.Dir(path))
		names := []string{path}
		for _, entry := range entries {
			other, err := entry.Info()
			if err != nil {
				return err
			}
			if os.SameFile(info, other) && strings.HasPrefix(entry.Name(), name) {
				names = append(names, filepath.Join(filepath.Dir(path), entry.Name()))
			}
		}
		blocked = append(blocked, names...)
		return err
	})
	slices.Sort(blocked)
	r.BlockedFiles = slices.Compact(blocked)
	return err
}

// CommandHome returns the home of commands. It is Home, unless an image has its own.
//
// Deprecated: CommandHome is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) CommandHome() string { return cmp.Or(p.inImage.home, p.Home) }

// HomeMount returns the directory that the sandbox takes for the home. With isImages that is a directory of the image,
// and otherwise it is a mount.
//
// Deprecated: HomeMount is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) HomeMount() (path string, isImages bool) {
	if p.IsEphemeral() {
		return p.Home, p.inImage.hasEphemeralHome && p.CanChangeImage(true)
	}
	return p.CommandHome(), p.inImage.home != ""
}

// CanChangeImage reports whether the root is writable for a command that may write, or not. Where programs are listed
// by name it never is, because a command must not get to supply one.
//
// Deprecated: CanChangeImage is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) CanChangeImage(writable bool) bool {
	return p.Image != nil && p.Config.Commands.Unlisted == Allow && (writable || p.IsEphemeral())
}

// locateInImage is the end of Locate. onHost is the answer for a sandbox without an image. A directory is the host's
// only if the image lacks it, and it can be mounted.
func (p *Policy) locateInImage(dir string, onHost Directory) Directory {
	_, info, err := p.Image.Files.Resolve(dir)
	switch {
	case err != nil:
		return Directory{Path: dir, outside: true, problem: err}
	case info != nil, onHost.problem != nil:
		return Directory{Path: dir}
	}
	return onHost
}

// imageDiffers reports whether a sandbox of p has another root than one of later would have.
func (p *Policy) imageDiffers(later *Policy) bool {
	if p.Image == nil || later.Image == nil {
		return p.Image != later.Image
	}
	return p.Image.Dir != later.Image.Dir || p.CommandHome() != later.CommandHome() ||
		p.CanChangeImage(true) != later.CanChangeImage(true) || addsTo(p.BlockedFiles, later.BlockedFiles)
}
