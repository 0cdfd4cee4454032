package rules

import (
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

const kindPackage = "package-glob-remove"

var (
	aptRemoveGlob = Rule{
		ID: "PACKAGE.APT_REMOVE_GLOB", Severity: high, Kind: kindPackage,
		Description:    "Removes Debian packages by wildcard, and with them all that depends on them.",
		Recommendation: "Simulate it with `apt-get -s remove ...`, then name the packages.",
		Matches:        []string{"apt-get purge 'libqt5*'", "sudo apt -y remove python3*", "apt autoremove --purge '^nvidia-.*'"},
		NonMatches:     []string{"apt remove nginx", "apt-get -s purge 'libqt5*'", "apt list 'libqt5*'"},
	}
	yumRemoveGlob = Rule{
		ID: "PACKAGE.YUM_REMOVE_GLOB", Severity: high, Kind: kindPackage,
		Description:    "Removes RPM packages by wildcard, and with them all that depends on them.",
		Recommendation: "Preview it with `dnf remove --assumeno ...`, then name the packages.",
		Matches:        []string{"dnf remove '*mesa*'", "yum -y erase kernel*"},
		NonMatches:     []string{"dnf remove htop", "dnf remove --assumeno 'mesa*'"},
	}
	pacmanRemoveGlob = Rule{
		ID: "PACKAGE.PACMAN_RNS_GLOB", Severity: high, Kind: kindPackage,
		Description:    "Removes Arch packages by wildcard.",
		Recommendation: "Print the targets with `pacman -Rp ...`, then name the packages.",
		Matches:        []string{"pacman -Rdd '*qt*'", "pacman -Rns xorg*"},
		NonMatches:     []string{"pacman -Rns htop", "pacman -Ss 'qt*'"},
	}
	brewForce = Rule{
		ID: "PACKAGE.BREW_UNINSTALL_FORCE", Severity: medium, Kind: kindPackage,
		Description:    "Uninstalls a Homebrew formula by force, or although others depend on it.",
		Recommendation: "Check `brew uses --installed NAME`, then uninstall without the flag.",
		Matches:        []string{"brew uninstall --ignore-dependencies openssl", "brew rm node -f"},
		NonMatches:     []string{"brew uninstall wget", "brew install --force wget"},
	}
	removeEssential = Rule{
		ID: "PACKAGE.REMOVE_ESSENTIAL", Severity: high, Kind: "package-essential",
		Description:    "Removes a package that the system needs to boot, to log in or to install others.",
		Recommendation: "Reinstall it instead, as in `apt-get install --reinstall NAME`.",
		Matches:        []string{"apt-get remove -y libc6", "sudo apt purge python3", "rpm -e --nodeps glibc"},
		NonMatches:     []string{"apt-get install libc6", "apt remove python3-yaml"},
	}
	unpublish = Rule{
		ID: "PACKAGE.UNPUBLISH", Severity: medium, Kind: "package-unpublish",
		Description:    "Withdraws a published package, which breaks those who depend on it.",
		Recommendation: "Publish a fixed version, and mark the old one with `npm deprecate`.",
		Matches:        []string{"npm unpublish left-pad --force", "cargo yank --version 1.0.1"},
		NonMatches:     []string{"npm unpublish left-pad --dry-run", "cargo yank --undo --version 1.0.1"},
	}
)

var packagePhrases = []phrase{
	{programs: "brew", words: "uninstall|remove|rm", with: "-f --force --ignore-dependencies", rule: &brewForce},
	{programs: "npm pnpm yarn", words: "unpublish", rule: &unpublish},
	{programs: "cargo gem", words: "yank", unless: "--undo", rule: &unpublish},
}

const packageManagers = "apt apt-get aptitude dpkg yum dnf zypper apk pacman yay paru brew snap flatpak pip pip3 conda gem npm"

const essentialPackages = "libc6 glibc musl systemd systemd-sysv init coreutils busybox bash dash sudo apt dpkg dnf yum rpm " +
	"pacman python3 python3-minimal perl-base openssh-server util-linux login linux linux-image-generic linux-image-amd64 " +
	"kernel grub-pc grub2 grub-efi-amd64 base base-files network-manager ubuntu-desktop"

func (k *checker) checkPackages() {
	names, byWildcard := k.removedPackages()
	for _, name := range names {
		switch {
		case word.IsPattern(name.Text) || strings.HasPrefix(name.Text, "^"):
			k.hit(byWildcard)
		case word.In(name.Text, essentialPackages):
			k.hit(&removeEssential)
		}
	}
}

// removedPackages returns what a package manager is to remove, and its rule for wildcards.
func (k *checker) removedPackages() ([]word.Value, *Rule) {
	parsed := opt.Spec{Valued: "-o -t -x --exclude --option"}.Parse(k.Args)
	var removes bool
	rule := &yumRemoveGlob
	switch k.Program {
	case "pacman", "yay", "paru":
		removes, rule = parsed.Has("-R --remove") && !parsed.Has("-p --print"), &pacmanRemoveGlob
	case "dpkg":
		removes, rule = parsed.Has("-r -P --remove --purge"), &aptRemoveGlob
	case "rpm":
		removes = parsed.Has("-e --erase")
	case "apt", "apt-get", "aptitude":
		rule = &aptRemoveGlob
		fallthrough
	default:
		removes = word.In(parsed.Operand(0), "remove purge erase autoremove autopurge rm del") && !parsed.Has("-s")
	}
	if !removes || parsed.Has("--dry-run --simulate --just-print --no-act --assumeno --assume-no --test") {
		return nil, nil
	}
	return parsed.Operands, rule
}
