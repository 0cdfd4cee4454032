package stage

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// carriedBits are the part of a mode that is applied.
	carriedBits = 0o777 | unix.S_ISVTX
	setIDBits   = unix.S_ISUID | unix.S_ISGID
)

// A stamp identifies one version of a file. The zero stamp stands for no file. A stamp has no device number, since
// that can change when the host restarts.
type stamp struct {
	Ino  uint64 `json:"ino"`
	Mode uint32 `json:"mode"`
	Size int64  `json:"size"`
	// Times are nanoseconds since 1970.
	Mtime int64 `json:"mtime"`
	Ctime int64 `json:"ctime"`

	uid, gid uint32
	// shared says that the file has other hard links. Removing or renaming one of them changes this file's ctime
	// too.
	shared   bool
	whiteout bool
	blocks   int64
}

func stampOf(s *unix.Stat_t) stamp {
	kind := s.Mode & unix.S_IFMT
	return stamp{
		Ino: s.Ino, Mode: s.Mode, Size: s.Size, Mtime: nanoseconds(s.Mtim), Ctime: nanoseconds(s.Ctim),
		uid: s.Uid, gid: s.Gid, blocks: s.Blocks,
		shared: s.Nlink > 1 && kind != unix.S_IFDIR, whiteout: kind == unix.S_IFCHR && s.Rdev == 0,
	}
}

// nanoseconds clamps a time that a command set beyond what 64 bits hold.
func nanoseconds(t unix.Timespec) int64 {
	const limit = 9_000_000_000
	sec, nsec := t.Unix()
	return min(max(sec, -limit), limit)*int64(time.Second) + nsec
}

func fstat(fd int) (stamp, error) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	return stampOf(&stat), err
}

func (s stamp) exists() bool        { return s.Mode != 0 }
func (s stamp) kind() uint32        { return s.Mode & unix.S_IFMT }
func (s stamp) is(kind uint32) bool { return s.kind() == kind }
func (s stamp) isDir() bool         { return s.is(unix.S_IFDIR) }
func (s stamp) bits() uint32        { return s.Mode & carriedBits }

// resembles compares everything but the ctime. It is for a file that cordon has renamed, which changes the ctime.
func (s stamp) resembles(o stamp) bool {
	return s.Ino == o.Ino && s.Mode == o.Mode && s.Size == o.Size && s.Mtime == o.Mtime
}

func (s stamp) equals(o stamp) bool { return s.resembles(o) && s.Ctime == o.Ctime }

// later reports whether a file's time may lie after a moment that fence returned.
// A time with no fraction is taken to come from a filesystem that keeps whole seconds.
func later(fileTime, moment int64) bool {
	const second = int64(time.Second)
	return fileTime > moment || fileTime%second == 0 && fileTime+second > moment
}

// fence returns the current time, after waiting for the filesystem's clock to pass it. No earlier change then has a
// later ctime, and every later change has.
func fence() int64 {
	now := time.Now().UnixNano()
	awaitTick(now)
	return now
}

// awaitTick waits until CLOCK_REALTIME_COARSE, which stamps files and lags by up to 10 ms, has passed moment. It
// waits for about 50 ms at most, and not at all for a moment in the future, as after the clock was set back.
func awaitTick(moment int64) {
	for range 50 {
		var coarse unix.Timespec
		// If the clock cannot be read, the loop runs to its end, which is longer than a tick.
		err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse)
		if err == nil && (coarse.Nano() > moment || moment-coarse.Nano() > int64(time.Second)) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
