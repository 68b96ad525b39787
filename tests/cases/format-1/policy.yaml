rules:
  leak.field: {fields: [password_hash]}
  leak.value: {patterns: ['[0-9]{3}-[0-9]{2}-[0-9]{4}']}
  leak.url: {patterns: [{name: an invitation, pattern: 'inv-[a-z]{8}'}]}
