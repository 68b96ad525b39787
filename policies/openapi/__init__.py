"""An API's OpenAPI or Swagger file: its operations, and whether a response fits their schemas."""
