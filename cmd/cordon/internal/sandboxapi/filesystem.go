package sandboxapi

import (
	"context"
	"errors"
	"net/http"
	"path"
	"strconv"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// This file is the service filesystem.Filesystem.

type pathRequest struct {
	Path  string `json:"path"`
	Depth int    `json:"depth"`
}

type moveRequest struct {
	From string `json:"source"`
	To   string `json:"destination"`
}

type entry struct {
	Name        string    `json:"name"`
	Type        string    `json:"type"`
	Path        string    `json:"path"`
	Size        int64     `json:"size,string"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Owner       string    `json:"owner"`
	Group       string    `json:"group"`
	Modified    time.Time `json:"modifiedTime"`
	Target      string    `json:"symlinkTarget,omitempty"`
}

type entryReply struct {
	Entry entry `json:"entry"`
}

type listReply struct {
	Entries []entry `json:"entries,omitempty"`
}

// entryOf gives a symlink the type of its target, since older SDKs leave out an entry of any third type.
func (sb *sandbox) entryOf(file supervisor.FileEntry) entry {
	e := entry{
		Name: path.Base(file.Path), Type: "FILE_TYPE_FILE", Path: file.Path, Size: file.Size,
		Mode: uint32(file.Mode.Perm()), Permissions: file.Mode.String(), Modified: file.Modified, Target: file.Target,
		Owner: strconv.Itoa(file.UID), Group: strconv.Itoa(file.GID),
	}
	if file.IsDir {
		e.Type = "FILE_TYPE_DIRECTORY"
	}
	account := sb.Policy().Account()
	if file.UID == account.UID {
		e.Owner = account.Name
	}
	if file.GID == account.GID {
		e.Group = account.Name
	}
	return e
}

func (sb *sandbox) stat(ctx context.Context, in *pathRequest) (entryReply, error) {
	file, err := sb.Stat(ctx, in.Path)
	if errors.Is(err, syscall.ENOTDIR) {
		// An SDK asks this way whether a path exists, and nothing does beneath a file.
		err = newError(http.StatusNotFound, "%v", err)
	}
	return entryReply{sb.entryOf(file)}, err
}

func (sb *sandbox) listDir(ctx context.Context, in *pathRequest) (reply listReply, _ error) {
	files, err := sb.ListDir(ctx, in.Path, max(in.Depth, 1))
	for _, file := range files {
		reply.Entries = append(reply.Entries, sb.entryOf(file))
	}
	return reply, err
}

func (sb *sandbox) makeDir(ctx context.Context, in *pathRequest) (entryReply, error) {
	file, err := sb.MakeDir(ctx, in.Path)
	if errors.Is(err, syscall.EEXIST) {
		err = connect.NewError(connect.CodeAlreadyExists, err)
	}
	return entryReply{sb.entryOf(file)}, err
}

func (sb *sandbox) move(ctx context.Context, in *moveRequest) (entryReply, error) {
	if in.From == "" || in.To == "" {
		return entryReply{}, errNoPath
	}
	file, err := sb.Move(ctx, in.From, in.To)
	return entryReply{sb.entryOf(file)}, err
}

func (sb *sandbox) remove(ctx context.Context, in *pathRequest) (empty, error) {
	// An empty path would be the whole workspace.
	if in.Path == "" {
		return empty{}, errNoPath
	}
	return empty{}, sb.Remove(ctx, in.Path)
}
