package sandbox

import (
	"strconv"

	"github.com/cordon/cordon/sandbox/internal/opencount"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
)

// maxStandIns is how many masked files get a stand-in of their own, whose opens are counted. The rest share one.
const maxStandIns = 64

// A standIn is the file that is mounted over one masked file.
type standIn struct {
	// source is its path in the sandbox.
	source    string
	file      opencount.File
	isCounted bool
}

// standInFor returns the path of the stand-in for a masked file, and makes it if need be. mounts.mu must be held.
func (s *Sandbox) standInFor(path string) (string, error) {
	made := s.mounts.standIns
	if known, found := made[path]; found {
		return known.source, nil
	}
	if len(made) == maxStandIns {
		return rootfs.StandInFile, nil
	}
	root, err := s.layout.openRoot()
	if err != nil {
		return "", err
	}
	defer root.Close()
	source := rootfs.StandInFile + "-" + strconv.Itoa(len(made))
	if err := root.WriteStandIn(source); err != nil {
		return "", err
	}
	file, err := s.host.opens.Add(s.layout.rootPath() + source)
	if err != nil {
		s.logger.Warn("a command that reads a masked file will get no hint about it", "path", path, "error", err)
	}
	if made == nil {
		s.mounts.standIns = map[string]standIn{}
	}
	s.mounts.standIns[path] = standIn{source, file, err == nil}
	return source, nil
}

// StandInOpens maps each masked file to a number that grows when a job opens its stand-in.
//
// Deprecated: StandInOpens is exported for cordon's own use, and is not part of the stable API.
func (s *Sandbox) StandInOpens() (opens map[string]uint64, _ error) {
	err := s.withMounts(func() error {
		for path, standIn := range s.mounts.standIns {
			if !standIn.isCounted {
				continue
			}
			count, err := s.host.opens.Count(standIn.file)
			if err != nil {
				return err
			}
			if opens == nil {
				opens = map[string]uint64{}
			}
			opens[path] = count
		}
		return nil
	})
	return opens, err
}
