package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
)

// An sdk stands for a vendor's client. Like most, it takes anything with Do,
// retries by itself, and has an error type of its own.
type sdk struct {
	baseURL string
	client  interface {
		Do(*http.Request) (*http.Response, error)
	}
}

// An apiError is the service's answer to a call that failed.
type apiError struct {
	status  int
	message string
}

func (e *apiError) Error() string { return fmt.Sprintf("%d %s", e.status, e.message) }

// balance makes up to three attempts.
func (s sdk) balance(ctx context.Context) (balance string, err error) {
	for range 3 {
		if balance, err = s.get(ctx, "/balance"); err == nil {
			break
		}
	}
	return balance, err
}

func (s sdk) get(ctx context.Context, path string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.baseURL+path, nil)
	if err != nil {
		return "", err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		return "", &apiError{resp.StatusCode, string(body)}
	}
	return string(body), err
}
