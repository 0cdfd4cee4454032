package pathguard

import (
	"path/filepath"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// A question asks git's index whether it lists a file, or any file in a directory. If isStrict, it has a further test.
type question struct {
	path            string
	isDir, isStrict bool
}

// An answer holds for as long as the index has the stamp. Reading a large index for each scan would be slow.
type answer struct {
	index   stamp
	tracked bool
}

// tracks reports whether git tracks a file, or any file in a directory. If permissions keep the scan from
// git's files, the path counts as untracked. After a failure, ok is false.
func (s *dirScan) tracks(path string, isDir bool) (tracked, ok bool) {
	tracked, err := s.askIndex(question{path, isDir, false}, nil)
	s.note(err)
	return tracked, !hostfs.IsFailure(err)
}

func lists(index *gitrepo.Index, tree, path string, isDir bool) bool {
	name := strings.TrimPrefix(path, tree+"/")
	return isDir && index.HasBeneath(name) || !isDir && index.Has(name)
}

// askIndex answers a question. test is that of a strict one. With an error it returns false.
func (s *dirScan) askIndex(q question, test func(index *gitrepo.Index, name string) (bool, error)) (bool, error) {
	t := s.tracker
	tree, gitDir, err := gitrepo.Find(t.host, filepath.Dir(q.path))
	if gitDir == "" {
		return false, err
	}
	stat, err := s.statAndStamp(gitDir + "/index")
	if err != nil {
		return false, err
	}
	if known := t.paths.tracked[q]; known.index == stampOf(stat) {
		return known.tracked, nil
	}
	index := s.indexes[gitDir]
	if index == nil {
		index, err = gitrepo.ReadIndex(t.host, gitDir)
		if err != nil {
			return false, err
		}
		s.indexes[gitDir] = index
	}
	tracked := lists(index, tree, q.path, q.isDir)
	if tracked && q.isStrict {
		tracked, err = test(index, strings.TrimPrefix(q.path, tree+"/"))
	}
	// The index may have been replaced since another scan of this refresh read it.
	if err == nil && stampOf(stat).isBefore(t.refreshBegan) {
		t.paths.tracked[q] = answer{stampOf(stat), tracked}
	}
	return tracked, err
}
