package hint

import "fmt"

// These kinds describe what an image lacks, or why it cannot be changed.
const (
	ReadOnlyImage Kind = "read_only_image"
	NoBash        Kind = "no_bash"
)

// missingBash explains why a script could not start in an image.
func missingBash(f Facts) []Hint {
	if f.Argv != nil {
		return nil
	}
	return []Hint{{
		Kind: NoBash, Path: "/bin/bash", Flag: "--image", Setting: "filesystem.image",
		Text: fmt.Sprintf("A script is vetted as bash and runs only in /bin/bash, and the image %s has none that can "+
			"start. Give a program and its arguments instead, as in `cordon run -- sh -c SCRIPT`, "+
			"or the operator can choose an image with bash (--image).", f.Policy.Image.Reference),
	}}
}

// readOnlyImage explains a write to the image's own files. It returns no hint if this command may change them.
func (d *diagnosis) readOnlyImage(path string) Hint {
	p := d.Policy
	h := Hint{Kind: ReadOnlyImage, Path: path}
	switch {
	case p.CanChangeImage(d.Writable):
		return noHint
	case !p.CanChangeImage(true):
		h.Setting = "commands.unlisted"
		h.Text = path + " is in the image, which is read-only unless commands.unlisted is allow: " +
			"a command could otherwise replace a listed program."
	case !p.CanWrite(p.Workspace):
		h.Flag, h.Setting = "--profile workspace", "filesystem.workspace"
		h.Text = path + " is in the image, which is read-only for commands that may not write. " +
			"The operator can allow writing with --profile workspace."
	default:
		return d.readOnlyCall(path)
	}
	return h
}

// packagesInImage says why apt or dpkg may not install, if the sandbox is the cause.
func (d *diagnosis) packagesInImage() Hint {
	if h := d.readOnlyImage("/var/lib/dpkg"); h != noHint || d.runsAsRoot() {
		return h
	}
	return Hint{
		Kind: SystemPackages, Flag: "--user root", Setting: "environment.user",
		Text: fmt.Sprintf("Commands run as %q, and only root can install packages in the image. "+
			"The operator can give --user root (environment.user).", d.Policy.Account().Name),
	}
}

// installAdvice completes the words "If you need a package, ".
func (d *diagnosis) installAdvice() string {
	if d.Policy.Image == nil {
		return installOnHost
	}
	return "install it in the image as root (--user root), or ask the operator for an image that has it."
}
