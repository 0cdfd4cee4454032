package hostpath

import (
	"fmt"
	"io"
	"os"
	"syscall"
)

// maxRead is the size of the largest file that ReadRegular reads. A bundle of every public authority is far smaller.
const maxRead = 4 << 20

// ReadRegular returns the text of a file whose path is resolved. It returns "" for a file that is missing, forbidden
// or not a regular one, and does not wait for the writer of a FIFO.
func ReadRegular(path string) (string, error) {
	info, err := os.Lstat(path)
	if IsMissing(err) || err == nil && !info.Mode().IsRegular() {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if IsMissing(err) || os.IsPermission(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxRead+1))
	if len(data) > maxRead {
		return "", fmt.Errorf("%s is larger than %d MiB", path, maxRead>>20)
	}
	return string(data), err
}
