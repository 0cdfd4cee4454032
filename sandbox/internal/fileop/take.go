package fileop

import (
	"fmt"
	"io"
	"os"
)

// maxTaken bounds the file that a Take returns.
const maxTaken = 1 << 20

// take returns a whole file, and removes it.
func (r *Response) take(request Request) error {
	// A file that cannot be removed stays in the sandbox's own /tmp, and goes with it.
	defer os.Remove(request.Path)
	f, err := openRegular(request.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	r.Data, err = readAtMost(f, maxTaken)
	return err
}

// readAtMost reads to the end, and fails if there are more than limit bytes.
func readAtMost(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err == nil && len(data) > limit {
		return nil, fmt.Errorf("it is larger than the limit of %d KiB", limit>>10)
	}
	return data, err
}
