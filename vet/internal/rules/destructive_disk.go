package rules

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

const kindDisk = "destructive-disk"

var (
	ddToDevice = Rule{
		ID: "DESTRUCTIVE.DD_TO_DEVICE", Severity: critical, Kind: kindDisk,
		Description:    "Writes raw data over a disk with dd.",
		Recommendation: "Write to an image file (`of=disk.img`), and let a person check the device with `lsblk`.",
		Matches:        []string{"dd if=boot.img of=/dev/mmcblk0", "dd of=/dev/vda if=/dev/zero", `dd if=/dev/zero of="/dev/mapper/root"`},
		NonMatches:     []string{"dd if=/dev/zero of=swap.img bs=1M count=8", "dd if=/dev/sda of=/dev/null"},
	}
	mkfs = Rule{
		ID: "DESTRUCTIVE.MKFS", Severity: critical, Kind: kindDisk,
		Description:    "Makes a file system on a device, which loses all that it held.",
		Recommendation: "Format an image file instead, or let a person check the device with `lsblk -f`.",
		Matches:        []string{"mkfs.xfs -f /dev/sdc2", "sudo mkfs -t ext4 /dev/xvdf", "mkswap /dev/sda2", `mkfs.ext4 "$DISK"`},
		NonMatches:     []string{"mkfs.ext4 disk.img", "mke2fs -n /dev/sda1", "mkdir /dev/shm/x"},
	}
	wipefs = Rule{
		ID: "DESTRUCTIVE.WIPEFS", Severity: high, Kind: kindDisk,
		Description:    "Erases the signatures by which a device's file systems are found.",
		Recommendation: "Run `wipefs DEVICE` alone to list them, and add `--backup` to erase.",
		Matches:        []string{"wipefs -af /dev/nvme1n1", "wipefs /dev/sdb --all"},
		NonMatches:     []string{"wipefs /dev/sdb", "wipefs -an /dev/sdb"},
	}
	redirectToDevice = Rule{
		ID: "DESTRUCTIVE.REDIRECT_TO_DEVICE", Severity: high, Kind: kindDisk,
		Description:    "Sends output straight onto a disk.",
		Recommendation: "Write to a file instead, as in `> disk.img`.",
		Matches:        []string{"cat disk.img > /dev/sdb", "echo x | tee /dev/xvda", "cp os.iso /dev/vdb"},
		NonMatches:     []string{"echo x > /dev/null", "echo x > /dev/tty", "cat /dev/sda > disk.img"},
	}
	diskLayout = Rule{
		ID: "DESTRUCTIVE.DISK_LAYOUT", Severity: high, Kind: kindDisk,
		Description:    "Destroys partitions, volumes, pools or a disk's encryption keys.",
		Recommendation: "Only list them (`lsblk`, `lvs`, `zfs list`), and leave the change to a person.",
		Matches: []string{
			"sgdisk --zap-all /dev/sda", "parted -s /dev/sdb mklabel gpt", "lvremove -y vg/data", "zfs destroy -r tank/home",
			"blkdiscard /dev/nvme0n1", "cryptsetup luksFormat /dev/sdb1",
		},
		NonMatches: []string{"fdisk -l", "parted /dev/sda print", "zfs destroy -n tank/old", "sgdisk -p /dev/sda"},
	}
)

var diskPhrases = []phrase{
	{programs: "lvremove vgremove pvremove lvreduce pvcreate", unless: "-t --test", rule: &diskLayout},
	{programs: "blkdiscard nwipe scrub", rule: &diskLayout},
	{programs: "zfs zpool", words: "destroy|labelclear|rollback", unless: "-n", rule: &diskLayout},
	{programs: "btrfs", words: "subvolume|subvol|sub|device delete|del|remove", rule: &diskLayout},
	{programs: "cryptsetup", words: "luksFormat|luksErase|erase|luksKillSlot|luksRemoveKey", rule: &diskLayout},
	{programs: "mdadm", with: "--zero-superblock --create -C", rule: &diskLayout},
	{programs: "nvme", words: "format|sanitize|delete-ns", rule: &diskLayout},
	{programs: "hdparm", with: "--security-erase --security-erase-enhanced --write-sector", rule: &diskLayout},
	{programs: "badblocks", with: "-w", rule: &diskLayout},
	{programs: "diskutil", words: "... erase*|zeroDisk|randomDisk|secureErase|partitionDisk|reformat|delete*", rule: &diskLayout},
}

// mayBeDisk is true of a disk, and of a path that is wholly unknown.
func (k *checker) mayBeDisk(name word.Value) bool {
	t := k.classify(name)
	return t.Disk() || (t.Zone == place.Unsure || t.Zone == place.Opaque) && len(t.Path) == len(word.Unknown)
}

func (k *checker) checkDd() {
	how := replaces
	if word.AnyIn(k.Args, "if=/dev/zero if=/dev/null if=/dev/urandom if=/dev/random") {
		how = empties
	}
	for _, arg := range k.Args {
		name, ok := strings.CutPrefix(arg.Text, "of=")
		switch t := k.classify(arg.With(name)); {
		case !ok:
		case t.Disk():
			k.hit(&ddToDevice)
		case t.Zone == place.Home && !t.Secret() && !t.Data() && !t.SourceFile():
			// Filling a new file with zeros is what dd is most used for.
			k.checkWrite(arg.With(name), replaces)
		default:
			k.checkWrite(arg.With(name), how)
		}
	}
}

func (k *checker) checkMkfs() {
	if !word.Like(k.Program, "mkfs mkfs.* mke2fs mkswap mkdosfs mkntfs newfs") {
		return
	}
	// Only in the ext tools does -n mean a dry run; in others it sets the label.
	if word.Like(k.Program, "mke2fs mkfs.ext*") && word.AnyIn(k.Args, "-n") || len(k.Args) == 0 {
		return
	}
	onDisk := slices.ContainsFunc(k.Args, func(v word.Value) bool { return k.classify(v).Disk() })
	k.hit(when(onDisk || k.mayBeDisk(k.Args[len(k.Args)-1]), &mkfs))
}

func (k *checker) checkWipefs() {
	parsed := opt.GNU(k.Args, "-o -t -O --offset --types --output")
	erases := parsed.Has("-a -o --all --offset") && !parsed.Has("-n --no-act")
	k.hit(when(erases && slices.ContainsFunc(parsed.Operands, k.mayBeDisk), &wipefs))
}

func (k *checker) checkPartitioner() {
	if !slices.ContainsFunc(k.Args, k.mayBeDisk) {
		return
	}
	var changes bool
	switch k.Program {
	case "parted":
		changes = word.AnyIn(k.Args, "mklabel mktable mkpart rm resizepart")
	case "sgdisk":
		changes = hasFlag(k.Args, "-Z -z -o -d -n --zap --zap-all --clear --delete --new") && !hasFlag(k.Args, "-P --pretend")
	default:
		changes = !hasFlag(k.Args, "-l -d -s -J -V -n --list --dump --json --verify --no-act")
	}
	k.hit(when(changes, &diskLayout))
}
