package fileop

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// sniffSize is how much of a file decides whether it is text. Git looks at as much.
	sniffSize = 8000
	// maxImage is the size whose base64 form has 5 MiB, which is the most that Anthropic's API takes.
	maxImage = 5 << 20 / 4 * 3
)

// imageTypes are those that models take.
var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// binaryKind returns the media type of a file that starts with content, or "" if it is text.
func binaryKind(content []byte) string {
	start := content[:min(len(content), sniffSize)]
	kind := http.DetectContentType(start)
	isRecognised := !strings.HasPrefix(kind, "text/") && kind != "application/octet-stream"
	// Text may start with a format's magic number, such as "BM". The cut may have split its last character.
	isUTF8 := utf8.Valid(bytes.TrimRight(start, string(utf8.RuneError)))
	switch {
	case isRecognised && !isUTF8:
		return kind
	case bytes.IndexByte(start, 0) < 0:
		return ""
	case isRecognised, strings.Contains(kind, "utf-16"):
		return kind
	}
	return "application/octet-stream"
}

func notText(kind string) error {
	return fmt.Errorf("it is a binary file (%s); use a command to look into it or change it", kind)
}

// readImage returns a binary file if it is an image.
func (r *Response) readImage(file io.Reader, kind string) (err error) {
	if !slices.Contains(imageTypes, kind) {
		return notText(kind)
	}
	r.ImageType = kind
	r.Data, err = readAtMost(file, maxImage)
	if err != nil {
		return fmt.Errorf("this image (%s) cannot be returned: %w", kind, err)
	}
	return nil
}
