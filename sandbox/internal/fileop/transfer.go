package fileop

import (
	"errors"
	"io"
	"net/http/httputil"
)

// EncodeUpload writes content as it must follow the request of an Upload. That is HTTP's chunked encoding, in which a
// stream that breaks off cannot pass for a shorter file.
func EncodeUpload(w io.Writer, content io.Reader) error {
	chunks := httputil.NewChunkedWriter(w)
	if _, err := io.Copy(chunks, content); err != nil {
		return err
	}
	return chunks.Close()
}

// upload replaces a file with what EncodeUpload wrote to encoded.
func (r *Response) upload(request Request, encoded io.Reader) error {
	request.Overwrite = true
	err := writeFrom(request, httputil.NewChunkedReader(encoded))
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the upload broke off, so the file was not written")
	}
	if err != nil {
		return err
	}
	return r.stat(request.Path)
}

// download copies a regular file to w.
func download(path string, w io.Writer) error {
	f, err := openRegular(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}
