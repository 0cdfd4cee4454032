package rootfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// This file adds cordon's files to the overlay of an image.
//
// The image chose the symlinks there, and a job may change them between a check and a write. os.Root keeps every write
// inside the overlay, which is opened without the sandbox's mounts. So the worst outcome is a change to a file that the
// job could have changed itself.

// OwnEtcDir is where a sandbox on an image has the /etc that WriteEtc and AppendEtc write. The sandboxes of a session
// share the image's /etc, and each has its own settings and placeholders, so the image's /etc has symlinks to here.
const OwnEtcDir = "/.cordon/etc"

const (
	// gitConfig stays the image's own file, because packages run "git config --system". It includes cordon's.
	gitConfig  = "gitconfig"
	gitInclude = "\n[include]\n\tpath = " + OwnEtcDir + "/" + gitConfig + "\n"
	// resolvConf is the same in every sandbox, and some resolvers and packages expect a regular file.
	resolvConf = "resolv.conf"

	// apt checks that it has become the user _apt before it downloads, and a sandbox has only one uid.
	aptSettingsDir = "/etc/apt/apt.conf.d"
	aptSettings    = "// Added by cordon: a sandbox has one uid, so apt cannot change to the user _apt.\n" +
		"APT::Sandbox::User \"root\";\n"
)

// OpenImage opens the overlay of an image.
func OpenImage(path string, owner safefile.Owner) (*Root, error) {
	r, err := Open(path, owner)
	if err != nil {
		return nil, err
	}
	r.image = Tree(path)
	return r, nil
}

// AdaptImage gives an image's /etc the user's account, the sandbox's name and its name server. The image's own accounts
// stay. It must be called once, before any job has run. extra is as for WriteEtc.
func (r *Root) AdaptImage(user User, extra map[string]string) error {
	if err := user.check(); err != nil {
		return err
	}
	passwd, passwdErr := r.image.ReadFile("/etc/passwd")
	group, groupErr := r.image.ReadFile("/etc/group")
	nss, nssErr := r.image.ReadFile("/etc/nsswitch.conf")
	git, gitErr := r.image.ReadFile("/etc/" + gitConfig)
	apt, aptErr := r.image.ReadDir(filepath.Dir(aptSettingsDir))
	if err := errors.Join(passwdErr, groupErr, nssErr, gitErr, aptErr); err != nil {
		return err
	}
	files := map[string]string{
		"/etc/passwd": withUser(passwd, user), "/etc/group": withGroup(group, user),
		"/etc/hostname": Hostname + "\n", "/etc/hosts": hostsFile, "/etc/" + gitConfig: git + gitInclude,
	}
	if nss == "" {
		files["/etc/nsswitch.conf"] = nsswitchFile
	}
	if text, found := extra[resolvConf]; found {
		files["/etc/"+resolvConf] = text
	}
	if len(apt) > 0 {
		files[aptSettingsDir+"/00cordon"] = aptSettings
	}
	for path, text := range files {
		name, err := r.makeParents(path)
		if err != nil {
			return err
		}
		if err := r.dir.RemoveAll(name); err != nil {
			return err
		}
		if err := r.write(name, text, os.O_CREATE|os.O_EXCL); err != nil {
			return err
		}
	}
	return nil
}

// LinkEtc makes a file beneath the image's /etc lead to the one in OwnEtcDir, unless AdaptImage has dealt with it.
func (r *Root) LinkEtc(name string) error {
	if slices.Contains([]string{gitConfig, resolvConf}, name) {
		return nil
	}
	rel, err := r.makeParents("/etc/" + name)
	if err != nil {
		return err
	}
	target := OwnEtcDir + "/" + name
	// After an error there is no such symlink, and the next calls report whatever is wrong.
	if old, _ := r.dir.Readlink(rel); old == target {
		return nil
	}
	if err := r.dir.RemoveAll(rel); err != nil {
		return err
	}
	return r.Symlink(target, "/etc/"+name)
}

// expandSymlink replaces a symlink of an image with a directory, if name is one. A mount has to be at the very path
// that it has on the host, so no symlink can stay above it. The directory gets a symlink to each entry of the one that
// name led to, so that the image's files keep their paths.
func (r *Root) expandSymlink(name string) error {
	info, err := r.dir.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode()&fs.ModeSymlink == 0 {
		return nil
	}
	if err != nil {
		return err
	}
	entries, err := r.image.ReadDir("/" + name)
	if err != nil || len(entries) == 0 {
		return err
	}
	target, _, err := r.image.Resolve("/" + name)
	if err != nil {
		return err
	}
	if err := r.ensure(name, true); err != nil {
		return err
	}
	for _, entry := range entries {
		err := r.symlink(strings.TrimSuffix(target, "/")+"/"+entry.Name(), name+"/"+entry.Name())
		if err != nil {
			return err
		}
	}
	return nil
}
