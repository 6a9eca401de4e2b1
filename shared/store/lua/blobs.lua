function ops.hold(a)
  if not exists(PREFIX .. a.owner) then return end
  call('SET', key('blob', a.ref), a.data, 'NX')
  call('SADD', key('holders', a.ref), a.owner)
  call('SADD', key('holds', a.owner), a.ref)
end

local function release_blobs(owner)
  for _, ref in ipairs(call('SMEMBERS', key('holds', owner))) do
    call('SREM', key('holders', ref), owner)
    if not exists(key('holders', ref)) then call('DEL', key('blob', ref)) end
  end
  call('DEL', key('holds', owner))
end
