package source

import (
	"crypto/sha256"
	_ "crypto/sha512" // v1.Hasher needs it linked.
	"encoding/hex"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func sha256Of(data []byte) v1.Hash {
	sum := sha256.Sum256(data)
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum[:])}
}

// A verifier returns an error in place of io.EOF unless what was read has the digest.
type verifier struct {
	r      io.Reader
	hasher hash.Hash
	want   v1.Hash
	// what is the digest's name in the error.
	what string
}

func verify(r io.Reader, what string, want v1.Hash) (io.Reader, error) {
	hasher, err := v1.Hasher(want.Algorithm)
	if err != nil {
		return nil, fmt.Errorf("a %s is not valid: %w", what, err)
	}
	return &verifier{r, hasher, want, what}, nil
}

// verifyBlob reads no more than the descriptor's size, so a blob of another size fails by its digest.
func verifyBlob(r io.Reader, blob v1.Descriptor) (io.Reader, error) {
	return verify(io.LimitReader(r, blob.Size), "digest", blob.Digest)
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.r.Read(p)
	v.hasher.Write(p[:n])
	if err == io.EOF && hex.EncodeToString(v.hasher.Sum(nil)) != v.want.Hex {
		return n, fmt.Errorf("the content does not match its %s %s", v.what, v.want)
	}
	return n, err
}
